"""Events in series, and regions of events as features (Kadous's TClass, 2002)."""

from jaxclust.series.attribution import attribute
from jaxclust.series.events import Events, Metafeature, by_series, runs_of
from jaxclust.series.metafeatures import (
    Decreasing,
    Given,
    Increasing,
    LocalMaximum,
    LocalMinimum,
    Plateau,
    Run,
)
from jaxclust.series.segmenting import Segmentations, search
from jaxclust.series.views import smooth

__all__ = [
    "Decreasing",
    "Events",
    "Given",
    "Increasing",
    "LocalMaximum",
    "LocalMinimum",
    "Metafeature",
    "Plateau",
    "Run",
    "Segmentations",
    "attribute",
    "by_series",
    "runs_of",
    "search",
    "smooth",
]
