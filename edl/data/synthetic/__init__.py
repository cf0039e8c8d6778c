"""Synthetic training images: digits drawn from pen strokes, and outliers that belong to no class."""
