"""A run's options and its folder. Nothing here waits for torch."""
