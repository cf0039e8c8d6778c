"""Data sets: loading, preprocessing, splitting, augmentation and synthetic images."""
