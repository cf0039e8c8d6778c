"""Load images and labels from a user's files, with a module for each format. Nothing here needs torch."""
