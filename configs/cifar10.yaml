# CIFAR-10, on which papers in this field report. It takes minutes on a CPU.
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
epochs: 10
train_batch_size: 200
optimizer:
  learning_rate: 0.0022
  weight_decay: 0.2
precision: auto
