# RED (Pandey and Yu 2023): exponential evidence, and a regulariser for images that have no evidence.
outputs_to_evidence: exp
loss_func: correct_evidence_loss
