# Your own photos: an evidential head on a pretrained backbone.
model: facebook/dinov2-small
dropout: 0
outputs_to_evidence: exp
loss_func: max_likelihood_loss
density: neighbours
folds: 5
refused_mistakes: 0.7
epochs: 5
train_batch_size: 64
optimizer:
  optimizer: Adam
  learning_rate: 0.02
  dense_l2: 0.004
precision: float32
