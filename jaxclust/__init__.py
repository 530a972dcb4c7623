"""Clustering in JAX that tries thousands of candidates at once."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxclust.core.status import Status
    from jaxclust.estimators.base import load
    from jaxclust.estimators.gakrem import GAKREM
    from jaxclust.estimators.gaussian_mixture import GaussianMixture
    from jaxclust.estimators.kmeans import KMeans
    from jaxclust.estimators.segmentation import DirectedSegmentation
    from jaxclust.estimators.series.classifier import TClassClassifier
    from jaxclust.estimators.series.transformer import MetafeatureTransformer

__all__ = [
    "GAKREM",
    "DirectedSegmentation",
    "GaussianMixture",
    "KMeans",
    "MetafeatureTransformer",
    "Status",
    "TClassClassifier",
    "load",
]

# Loaded on first use, so that importing the package costs neither scikit-learn nor matplotlib.
_MODULES = ("datasets", "directed", "disparity", "gakrem", "kmeans", "mixture", "plot", "series")
_HOMES = {
    "GaussianMixture": "estimators.gaussian_mixture",
    "KMeans": "estimators.kmeans",
    "DirectedSegmentation": "estimators.segmentation",
    "GAKREM": "estimators.gakrem",
    "MetafeatureTransformer": "estimators.series.transformer",
    "TClassClassifier": "estimators.series.classifier",
    "Status": "core.status",
    "load": "estimators.base",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*_MODULES, *_HOMES]
