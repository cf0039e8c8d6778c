"""Named sets, splits, augmentation and made-up images."""
