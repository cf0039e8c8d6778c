# CIFAR-10, on which papers in this field report. It is small enough for a CPU.
dataset: cifar10
valid_samples: 2000
model: cifar_net
dropout: 0
outputs_to_evidence: exp
loss_func: max_likelihood_loss
kl_div_coef_schedule: 0
flip: true
shift: 2
calibrate: true
density: neighbours
views: 4
epochs: 15
train_batch_size: 256
optimizer:
  optimizer: Muon
  learning_rate: 0.008
  weight_decay: 0.04
  schedule: [[0, 0.1], [0.05, 1], [0.25, 1], [1, 0]]
precision: auto
