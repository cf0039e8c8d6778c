# The most accurate, and the best at refusing letters.
model: whitened_large
dropout: 0
outputs_to_evidence: exp
loss_func: max_likelihood_loss
focus: 0.6
augment: 1.1
outliers: 0.15
letters: true
calibrate: true
density: distance
epochs: 13
train_batch_size: 384
optimizer:
  learning_rate: 0.005
  weight_decay: 0.1
precision: auto
