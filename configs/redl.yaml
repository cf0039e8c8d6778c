# R-EDL (Chen et al. 2024): a smaller prior, and no variance term in the loss.
prior: 0.1
loss_func: squared_error_loss
