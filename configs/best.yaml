# The most accurate, and the best at saying "unknown".
model: compact
dropout: 0
outputs_to_evidence: exp
loss_func: max_likelihood_loss
augment: 1
outliers: 0.15
calibrate: true
density: distance
epochs: 13
train_batch_size: 256
precision: auto
