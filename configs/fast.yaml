# Nearly as accurate as best on clean digits, in two epochs.
model: oriented
dropout: 0
outputs_to_evidence: exp
loss_func: max_likelihood_loss
focus: 0.9
augment: 0.85
outliers: 0.1
calibrate: true
density: distance
views: 4
epochs: 2
train_batch_size: 448
valid_batch_size: 500
optimizer:
  optimizer: Muon
  learning_rate: 0.011
  weight_decay: 0.1
precision: auto
