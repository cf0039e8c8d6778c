"""Whole numbers, read by a classifier of digits."""
