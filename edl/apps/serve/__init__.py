"""`edl serve`: a page for trying a model and reviewing its unknowns, and an HTTP API for other programs."""
