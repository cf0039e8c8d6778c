"""A file for each verb, which reads as its recipe."""
