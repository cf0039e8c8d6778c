# Digits as people write them: MNIST, and synthetic digits in the styles that it lacks.
model: compact
dropout: 0
outputs_to_evidence: exp
loss_func: max_likelihood_loss
drawn: 0.4
augment: 1
wear: 0.3
outliers: 0.18
calibrate: true
views: 4
coverage: 0.98
doubt: 0.03
epochs: 7
train_batch_size: 256
optimizer.optimizer: Muon
precision: auto
