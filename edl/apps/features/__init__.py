"""The method on rows of features, as a scikit-learn estimator."""
