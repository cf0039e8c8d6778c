"""A run's options, folder, model files and data. Importing this package does not load torch."""
