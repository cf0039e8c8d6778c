# For 40 classes or more, where the default KL term and evidence function would make training collapse.
model: compact
dropout: 0
outputs_to_evidence: exp
loss_func: max_likelihood_loss
kl_div_coef_schedule: 0
calibrate: true
epochs: 10
optimizer.optimizer: Muon
precision: float32
