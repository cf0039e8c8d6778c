"""Read every number on a page, with its row and column. Nothing here needs torch."""
