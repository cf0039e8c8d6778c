"""Every number on a page, in its row and column. Nothing here needs torch."""
