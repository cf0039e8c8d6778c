"""`edl serve`: a page to try a model and review its unknowns, and its answers for other programs."""
