# Nearly as good as best, in two epochs.
model: slim
dropout: 0
outputs_to_evidence: exp
loss_func: max_likelihood_loss
focus: 0.67
augment: 0.75
outliers: 0.1
calibrate: true
density: distance
epochs: 2
train_batch_size: 320
valid_batch_size: 1000
optimizer:
  learning_rate: 0.006
  weight_decay: 0.2
precision: auto
