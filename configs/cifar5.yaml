# The paper's second experiment: five of CIFAR-10's classes, with the other five as out-of-distribution inputs.
dataset: cifar10
classes: [dog, frog, horse, ship, truck]
valid_samples: 2000
model: lenet_wide
dropout: 0.5
flip: true
epochs: 2
train_batch_size: 128
optimizer.optimizer: Muon
precision: auto
