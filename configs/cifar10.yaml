# CIFAR-10, on which papers in this field report. It is small enough for a CPU.
dataset: cifar10
valid_samples: 2000
model: cifar_net
dropout: 0
outputs_to_evidence: exp
loss_func: max_likelihood_loss
kl_div_coef_schedule: 0
flip: true
shift: 2
calibrate: true
epochs: 9
train_batch_size: 200
optimizer:
  weight_decay: 0.02  # much more shrinks the scales of batch norm, until SiLU is nearly linear
precision: auto
