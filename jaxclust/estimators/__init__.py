"""scikit-learn estimators over the pure functions."""
