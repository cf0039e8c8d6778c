"""A picture to marks in MNIST's form. Nothing here needs torch."""
