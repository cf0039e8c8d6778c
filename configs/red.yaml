# RED (Pandey and Yu 2023): exponential evidence, and a pull on the true class where there is none.
outputs_to_evidence: exp
loss_func: correct_evidence_loss
