"""Metrics, and the studies that a report shows."""
