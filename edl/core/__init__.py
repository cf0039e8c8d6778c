"""The mathematics of evidential classification: torch only, no I/O."""
