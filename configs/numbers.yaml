# A reader of whole numbers, trained on synthetic images made from MNIST.
model: number_reader
dropout: 0
coverage: 0.99
doubt: 0.2
train_samples: 5000
epochs: 3
train_batch_size: 6
valid_batch_size: 16
optimizer:
  optimizer: Muon
  learning_rate: 0.004
  weight_decay: 0.05
  schedule: [[0, 0.1], [0.03, 1], [1, 0]]
precision: auto
