"""The estimators for series, and their explanations."""
