# The most accurate, best calibrated and best at saying "unknown".
model: compact
dropout: 0
outputs_to_evidence: exp
loss_func: max_likelihood_loss
kl_div_coef_schedule: [[0, 0], [1, 0.02]]
augment: 1
outliers: 0.15
calibrate: true
density: distance
epochs: 13
train_batch_size: 256
optimizer.optimizer: Muon
optimizer.learning_rate: 0.04
optimizer.weight_decay: 0
precision: auto
