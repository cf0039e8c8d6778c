"""Evidential classification of tabular data, as a scikit-learn estimator."""
