"""The names that released copies of experiment.py import. Their code is in edl/training."""
