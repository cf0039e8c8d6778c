# The recipe of labml-nn's annotated experiment, but validated on held-out training images.
epochs: 10
dropout: 0.5
kl_div_coef_schedule: [[0, 0], [0.2, 0.01], [1, 1]]
train_batch_size: 64
optimizer.optimizer: Adam
optimizer.learning_rate: 1e-3
optimizer.schedule: 1
optimizer.weight_decay: 0.005
precision: float32
