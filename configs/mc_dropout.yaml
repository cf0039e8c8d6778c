# The MC dropout baseline: softmax, averaged over dropout samples.
outputs_to_evidence: exp
prior: 0
loss_func: max_likelihood_loss
kl_div_coef_schedule: 0
uncertainty: entropy
mc_samples: 50
