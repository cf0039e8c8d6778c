# The most accurate, and the best at telling corrupted digits from out-of-distribution inputs.
model: slim_deep
dropout: 0
outputs_to_evidence: exp
loss_func: max_likelihood_loss
focus: 0.85
augment: 1
bend: 1.1
wear: 0.35
outliers: 0.15
outlier_weight: 0.2
letters: true
calibrate: true
views: 4
coverage: 0.98
doubt: 0.08
epochs: 11
train_batch_size: 384
optimizer:
  optimizer: Muon
  learning_rate: 0.005
  weight_decay: 0.1
precision: auto
