# I-EDL (Deng et al. 2023): errors weighted by Fisher information.
loss_func: fisher_loss
