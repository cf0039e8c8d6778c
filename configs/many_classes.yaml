# For 40 classes or more, where the KL term and a slow-growing evidence function would collapse.
model: compact
dropout: 0
outputs_to_evidence: exp
loss_func: max_likelihood_loss
kl_div_coef_schedule: 0
calibrate: true
