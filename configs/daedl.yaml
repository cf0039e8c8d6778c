# DAEDL (Yoon and Kim 2024): alpha = exp(z), with z scaled by the density of the features.
outputs_to_evidence: exp
prior: 0
kl_div_coef_schedule: 0.05
spectral_norm: true
density: daedl
