"""Synthetic images of numbers, made from MNIST, pen paths and the fonts that come with matplotlib."""
