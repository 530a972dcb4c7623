"""Undirected segmentation by anyone's clusterer."""

from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.metrics import pairwise_distances_argmin
from sklearn.utils.validation import has_fit_parameter

from jaxclust.data.standardizer import Standardizer
from jaxclust.kmeans import quality


def _settings(parameters: dict[str, Any], least: int, most: int) -> list[dict[str, int]]:
    """The ways to ask a clusterer for each number of clusters in the range."""
    if "max_components" in parameters:
        return [{"min_components": least, "max_components": most}]
    names = [name for name in ("n_clusters", "n_components") if name in parameters]
    return [{names[0]: k} for k in range(least, most + 1)] if names else [{}]


def centres(
    clusterer: Any, least: int, most: int, random_state: Any, X: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Cluster the standardised rows, and return the centres of the best k in the user's units."""
    if not hasattr(clusterer, "fit"):
        raise ValueError(f"search must be the name of a search, or a clusterer, not {clusterer!r}.")
    # Some clusterers measure angles, so the origin is the mean, as StandardScaler has it.
    standardizer = Standardizer.by_deviation(X, weights)._replace(origin=np.average(X, 0, weights))
    rows = standardizer.transform(X)
    parameters = clusterer.get_params() if hasattr(clusterer, "get_params") else {}
    seed = {"random_state": random_state} if parameters.get("random_state", 0) is None else {}
    is_weighted = np.ptp(weights) > 0 and has_fit_parameter(clusterer, "sample_weight")

    def fit(setting: dict[str, int]) -> np.ndarray:
        model = clone(clusterer, safe=False)
        if parameters:
            model.set_params(**setting, **seed)
        model.fit(rows, **({"sample_weight": weights} if is_weighted else {}))
        found = getattr(model, "cluster_centers_", getattr(model, "means_", None))
        if found is None:
            raise ValueError(f"{type(model).__name__} has neither cluster_centers_ nor means_.")
        if not least <= len(found) <= most:
            raise ValueError(
                f"{type(model).__name__} found {len(found)} clusters, which is not between "
                f"min_regions={least} and max_regions={most}."
            )
        return np.asarray(found)

    def measure(points: np.ndarray) -> float:
        # The index is about the regions' means, which a clusterer's centres need not be.
        own = pairwise_distances_argmin(rows, points)
        sums = np.column_stack([np.bincount(own, weights * column) for column in rows.T])
        means = sums[own] / np.bincount(own, weights)[own, None]
        errors = np.sum((rows - means) ** 2, axis=1)
        unexplained = max(weights @ errors / np.sum(weights @ rows**2), 1e-300)
        n_rows = max(weights.sum(), len(rows))
        return quality.calinski_harabasz(quality.Summary(unexplained, n_rows, len(points)))

    fits = map(fit, _settings(parameters, least, min(most, len(X))))
    return standardizer.inverse_transform(max(fits, key=measure))
