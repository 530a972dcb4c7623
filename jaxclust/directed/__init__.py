"""Directed segmentation: a few rows whose Voronoi regions separate the classes (Kadous, 2002)."""

from jaxclust.directed.counting import tables
from jaxclust.directed.regions import soft_table
from jaxclust.directed.segmentation import Segmentation, search
from jaxclust.directed.trials import confidence, top_fraction, trials_needed

__all__ = [
    "Segmentation",
    "confidence",
    "search",
    "soft_table",
    "tables",
    "top_fraction",
    "trials_needed",
]
