"""Synthetic training images: digits rendered from pen strokes, and outliers that belong to no class."""
