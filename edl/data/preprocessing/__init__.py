"""Preprocessing: turning an image into a model's input, by resizing it or by cropping a digit from it."""
