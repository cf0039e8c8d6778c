# Nearly as good as best, in two epochs.
model: compact
dropout: 0
outputs_to_evidence: exp
loss_func: max_likelihood_loss
augment: 0.7
outliers: 0.1
calibrate: true
density: distance
epochs: 2
train_batch_size: 256
precision: auto
