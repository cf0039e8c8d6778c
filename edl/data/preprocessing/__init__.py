"""Digits as people write them: cut out of a photo or scan, and drawn in styles that MNIST lacks."""
