"""A file to images and labels, with a module for each format. Nothing here needs torch."""
