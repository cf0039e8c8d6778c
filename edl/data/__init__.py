"""Named sets, splits, augmentation and synthetic images."""
