# The recipe of the notebook that accompanies Sensoy et al. (2018).
model: lenet_padded
normalise: false
outputs_to_evidence: relu
epochs: 50
dropout: 0.5
kl_div_coef_schedule: [[0, 0], [0.2, 1]]  # min(1, epoch / 10)
train_batch_size: 1000
optimizer.optimizer: Adam
optimizer.learning_rate: 1e-3
optimizer.schedule: 1
optimizer.dense_l2: 0.005
precision: float32
