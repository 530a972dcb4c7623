"""k-means."""

from jaxclust.kmeans.restarts import KMeansFit, fit

__all__ = ["KMeansFit", "fit"]
