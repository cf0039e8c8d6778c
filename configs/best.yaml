# The most accurate, and the best at refusing letters.
model: slim_deep
dropout: 0
outputs_to_evidence: exp
loss_func: max_likelihood_loss
focus: 0.85
augment: 1
bend: 1.1
outliers: 0.15
letters: true
calibrate: true
density: distance
epochs: 11
train_batch_size: 384
optimizer:
  learning_rate: 0.005
  weight_decay: 0.1
precision: auto
