"""The training loop, its checkpoints, what is fitted after it, and the glue to labml."""
