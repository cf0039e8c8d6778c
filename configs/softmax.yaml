# The softmax baseline. With exp evidence and no prior, maximum likelihood is cross-entropy.
outputs_to_evidence: exp
prior: 0
loss_func: max_likelihood_loss
kl_div_coef_schedule: 0
uncertainty: entropy
