format_version: 1
dataset: mnist
init: ''
classes: []
image_size: 0
preparation: auto
train_samples: 1500
valid_samples: 200
balance: false
normalise: true
drawn: 0.4
augment: 1.0
outliers: 0.18
outlier_weight: 0.1
model: compact
dropout: 0.0
spectral_norm: false
outputs_to_evidence: exp
prior: 1.0
loss_func: max_likelihood_loss
kl_div_coef_schedule:
- [0.0, 0.0]
- [1.0, 0.02]
epochs: 2
train_batch_size: 64
valid_batch_size: 256
optimizer.optimizer: Muon
optimizer.learning_rate: 0.004
optimizer.schedule:
- [0.0, 0.1]
- [0.1, 1.0]
- [1.0, 0.0]
optimizer.weight_decay: 0.0
optimizer.dense_l2: 0.0
calibrate: true
density: distance
uncertainty: vacuity
mc_samples: 0
coverage: 0.95
doubt: 0.08
seed: 0
precision: auto
device: cpu
app_url: ''
dashboard_port: 5005
tensorboard: false
