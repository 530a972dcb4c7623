"""What Gaussian components share: the covariance models, and what keeps them from collapsing."""
