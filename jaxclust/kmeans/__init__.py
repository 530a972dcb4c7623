"""k-means."""

from jaxclust.kmeans.fitting import KMeansFit, fit
from jaxclust.kmeans.quality import Summary

__all__ = ["KMeansFit", "Summary", "fit"]
