# Nearly as good as best, in two epochs.
model: compact
dropout: 0
outputs_to_evidence: exp
loss_func: max_likelihood_loss
kl_div_coef_schedule: [[0, 0], [1, 0.02]]
augment: 0.7
outliers: 0.1
calibrate: true
density: distance
epochs: 2
train_batch_size: 256
optimizer.optimizer: Muon
optimizer.learning_rate: 0.04
optimizer.weight_decay: 0
precision: auto
