format_version: 1
dataset: mnist
init: ''
classes: []
image_size: 0
preparation: auto
train_samples: 0
valid_samples: 5000
balance: false
focus: 0.0
normalise: true
drawn: 0.4
augment: 1.0
bend: 0.0
wear: 0.3
outliers: 0.18
letters: false
outlier_weight: 0.1
model: compact
unfrozen: 0
dropout: 0.0
spectral_norm: false
outputs_to_evidence: exp
prior: 1.0
loss_func: max_likelihood_loss
kl_div_coef_schedule:
- [0.0, 0.0]
- [1.0, 0.02]
epochs: 7
train_batch_size: 256
valid_batch_size: 256
optimizer.optimizer: Muon
optimizer.learning_rate: 0.004
optimizer.schedule:
- [0.0, 0.1]
- [0.1, 1.0]
- [1.0, 0.0]
optimizer.weight_decay: 0.0
optimizer.dense_l2: 0.0
folds: 0
calibrate: true
density: none
uncertainty: vacuity
mc_samples: 0
views: 4
coverage: 0.98
doubt: 0.03
refused_mistakes: 0.0
guard_rare: false
seed: 0
precision: auto
device: auto
app_url: ''
dashboard_port: 5005
tensorboard: false
