# Re-EDL (Chen et al. 2024): R-EDL without the KL term.
prior: 0.1
loss_func: squared_error_loss
kl_div_coef_schedule: 0
