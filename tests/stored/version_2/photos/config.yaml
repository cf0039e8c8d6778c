format_version: 1
dataset: /data/digits.npz
init: ''
classes: []
image_size: 0
preparation: auto
train_samples: 0
valid_samples: 5000
balance: false
focus: 0.0
normalise: true
drawn: 0.0
augment: 0.0
outliers: 0.0
letters: false
outlier_weight: 0.1
model: /data/backbone
unfrozen: 0
dropout: 0.0
spectral_norm: false
outputs_to_evidence: exp
prior: 1.0
loss_func: max_likelihood_loss
kl_div_coef_schedule:
- [0.0, 0.0]
- [1.0, 0.02]
epochs: 40
train_batch_size: 64
valid_batch_size: 256
optimizer.optimizer: Adam
optimizer.learning_rate: 0.02
optimizer.schedule:
- [0.0, 0.1]
- [0.1, 1.0]
- [1.0, 0.0]
optimizer.weight_decay: 0.0
optimizer.dense_l2: 0.004
calibrate: false
density: neighbours
uncertainty: vacuity
mc_samples: 0
coverage: 0.95
doubt: 1.0
seed: 0
precision: float32
device: cpu
app_url: ''
dashboard_port: 5005
tensorboard: false
