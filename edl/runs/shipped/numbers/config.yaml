format_version: 2
dataset: mnist
init: ''
replay: true
train_samples: 36000
valid_samples: 5000
model: number_reader
dropout: 0.0
epochs: 18
train_batch_size: 36
valid_batch_size: 16
optimizer.optimizer: Muon
optimizer.learning_rate: 0.004
optimizer.schedule:
- [0.0, 0.1]
- [0.03, 1.0]
- [1.0, 0.0]
optimizer.weight_decay: 0.05
optimizer.dense_l2: 0.0
coverage: 0.99
doubt: 0.2
seed: 0
precision: auto
device: auto
app_url: ''
dashboard_port: 5005
tensorboard: false
fonts: fonts
reuse: 3
recognizer: ''
