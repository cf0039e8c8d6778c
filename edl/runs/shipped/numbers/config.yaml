format_version: 1
dataset: mnist
init: ''
classes: []
image_size: 0
preparation: auto
train_samples: 5000
valid_samples: 5000
balance: false
focus: 0.0
normalise: false
drawn: 0.0
augment: 0.0
bend: 0.0
wear: 0.0
outliers: 0.0
letters: false
outlier_weight: 0.1
model: number_reader
unfrozen: 0
dropout: 0.0
spectral_norm: false
outputs_to_evidence: exp
prior: 1.0
loss_func: max_likelihood_loss
kl_div_coef_schedule:
- [0.0, 0.0]
epochs: 72
train_batch_size: 16
valid_batch_size: 16
optimizer.optimizer: Muon
optimizer.learning_rate: 0.004
optimizer.schedule:
- [0.0, 0.1]
- [0.03, 1.0]
- [1.0, 0.0]
optimizer.weight_decay: 0.05
optimizer.dense_l2: 0.0
folds: 0
calibrate: false
density: none
uncertainty: vacuity
mc_samples: 0
views: 1
coverage: 0.99
doubt: 0.1
refused_mistakes: 0.0
guard_rare: false
seed: 0
precision: auto
device: auto
app_url: ''
dashboard_port: 5005
tensorboard: false
