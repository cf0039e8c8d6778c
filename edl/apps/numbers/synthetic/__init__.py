"""Synthetic images of numbers, from MNIST, drawn shapes and the fonts that come with matplotlib."""
