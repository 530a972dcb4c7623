"""The DirectedSegmentation estimator."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils.validation import _check_feature_names_in, check_is_fitted

from jaxclust.core import devices, inputs
from jaxclust.data import precision, sources
from jaxclust.data.standardizer import Standardizer
from jaxclust.directed import driver, tuning
from jaxclust.disparity import Disparity
from jaxclust.estimators import clusterers, labels, validation
from jaxclust.estimators.accuracy import AccuracyMixin
from jaxclust.estimators.base import TableEstimator

_PASSED_ON = (
    "disparity",
    "refine",
    "n_trials",
    "population_size",
    "max_generations",
    "patience",
    "mutation",
)


class DirectedSegmentation(AccuracyMixin, TransformerMixin, TableEstimator):
    """A few rows whose Voronoi regions separate the classes (Kadous, 2002).

    Columns are divided by their standard deviations, and each row belongs to its nearest centroid,
    or to the first of several. The regions serve as features, as a classifier, and to be read.

    Args:
        min_regions: The fewest regions, at least 2.
        max_regions: The most regions, at most 256. Of equal scores, the fewer regions win.
        disparity: "chi_squared", "information_gain", "gain_ratio", or a JAX function from tables
            ``[..., regions, classes]`` to scores. Higher is better.
        search: "genetic", "random" (the thesis's) or "exhaustive". "kmeans", "gakrem" or a
            clusterer with ``cluster_centers_`` or ``means_`` place the regions without the classes.
        random_state: None, an int or a NumPy ``RandomState``.
        refine: Whether to move the centroids off the rows, where that raises the disparity.
        features: What ``transform`` puts in a row's own region: "presence", which is 1, or
            "membership", which is ``log2(d2 / d1)`` of its two nearest centroids, capped at 10.
        class_weight: None, "balanced", or a weight for each class.
        n_trials: The trials of the random search. See ``directed.trials_needed``.
        population_size: The children in each generation. None is 256 on a CPU and 4096 on an
            accelerator.
        max_generations: The genetic search ends after this many generations,
        patience: or after this many without progress.
        mutation: For the genetic search, a JAX function of ``(key, parent, rows)`` that returns a
            child, in place of the built-in moves. A parent is positions among the standardised
            ``rows``, with -1 in unused slots.
        mesh: Devices that share the rows, or the candidates if its axis is named so.

    Attributes:
        n_regions_: The number of regions. None of them is empty.
        centroids_: ``[regions, d]``, in the user's units.
        indices_: Each centroid's training row, or -1 where it is none.
        table_: The training rows of each region and class; with weights, their sum.
        score_: The disparity of ``table_``.
        classes_: The labels, in the order of the table's columns.
        scale_: Each column's standard deviation, or infinity for a constant column.
        ranges_: The least and the largest training value, as ``[regions, d, 2]``.
        frame_: The origin and the unit of each column, in which distances are measured.
        needs_float64_: Whether the rows held a cluster too tight for float32.

    Examples:
        >>> from jaxclust import DirectedSegmentation
        >>> X, y = [[1.0], [2.0], [3.0], [11.0], [12.0]], ["low", "low", "low", "high", "high"]
        >>> model = DirectedSegmentation(random_state=0).fit(X, y)
        >>> model.n_regions_, model.predict([[0.0], [20.0]]).tolist()
        (2, ['low', 'high'])
    """

    _needed = ("centroids_", "scale_", "frame_", "table_", "classes_")
    # A pickle of version 0.1 has none.
    mutation: Callable | None = None

    def __init__(
        self,
        min_regions: int = 2,
        max_regions: int = 8,
        disparity: str | Disparity = "chi_squared",
        search: Any = "genetic",
        random_state: Any = None,
        *,
        refine: bool = False,
        features: str = "presence",
        class_weight: Any = None,
        n_trials: int = 1000,
        population_size: int | None = None,
        max_generations: int = tuning.MAX_GENERATIONS,
        patience: int = tuning.PATIENCE,
        mutation: Callable | None = None,
        mesh: Any = None,
    ) -> None:
        self.min_regions = min_regions
        self.max_regions = max_regions
        self.disparity = disparity
        self.search = search
        self.random_state = random_state
        self.refine = refine
        self.features = features
        self.class_weight = class_weight
        self.n_trials = n_trials
        self.population_size = population_size
        self.max_generations = max_generations
        self.patience = patience
        self.mutation = mutation
        self.mesh = mesh

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "table_")

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Search for the regions. ``X`` is ``[rows, columns]``, and ``y`` a label for each row."""
        least = inputs.check_count("min_regions", self.min_regions, 2)
        most = inputs.check_count("max_regions", self.max_regions, least)
        inputs.check_choice("features", self.features, ("presence", "membership"))
        X = validation.for_fitting(self, X)
        self.classes_, codes = labels.encode(y, len(X))
        weights = sources.validate_weights(sample_weight, len(X))
        if self.class_weight is not None:
            weights = weights * self._class_weights(codes, weights)[codes]
        is_weighted = sample_weight is not None or self.class_weight is not None
        labels.check_several(codes[weights > 0] if is_weighted else codes)
        if (n_distinct := sources.count_distinct(X, weights, least)) < least:
            raise ValueError(f"X has {n_distinct} distinct rows, fewer than min_regions={least}.")
        search, data = self.search, self._dataset(X, None)
        if not isinstance(search, str):
            search = functools.partial(clusterers.centres, search, least, most, self.random_state)
        options = {name: getattr(self, name) for name in _PASSED_ON} | {"search": search}
        options |= {"n_classes": len(self.classes_), "min_regions": least, "max_regions": most}
        with self._precision_for(data := dataclasses.replace(data, weights=weights)):
            key = validation.make_key(self.random_state, data.mesh)
            found = driver.fit(key, data, codes, is_weighted, options)
        centroids, self.indices_, self.score_, self.table_, self.ranges_ = found
        self.centroids_, self.scale_, self.n_regions_ = *centroids[:2], len(self.indices_)
        self.frame_ = np.array(centroids.standardizer)
        return self

    def _class_weights(self, codes: np.ndarray, weights: np.ndarray) -> np.ndarray:
        if self.class_weight != "balanced":
            return labels.weights_of(self.classes_, self.class_weight)
        totals = np.bincount(codes, weights)
        return totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, 1)

    @property
    def _centroids(self) -> driver.Centroids:
        return driver.Centroids(self.centroids_, self.scale_, Standardizer(*self.frame_))

    @precision.as_needed
    def apply(self, X: Any) -> np.ndarray:
        """Each row's region."""
        X = validation.validate(self, X, reset=False)
        return self._centroids.regions_of(X, self._mesh_for(X))

    @precision.as_needed
    def transform(self, X: Any) -> np.ndarray:
        """A column for each region, which is 0 except in the row's own. See ``features``."""
        X = validation.validate(self, X, reset=False)
        return self._for_output(self._centroids.features(X, self._mesh_for(X), self.features))

    def predict_proba(self, X: Any) -> np.ndarray:
        """The class mix of each row's region."""
        own = self.apply(X)
        mixes = self.table_ / self.table_.sum(axis=1, keepdims=True)
        return own.__array_namespace__().asarray(mixes).take(own, axis=0)

    def predict(self, X: Any) -> np.ndarray:
        """The most common class in each row's region."""
        own = self.apply(X)
        winners = self.classes_[self.table_.argmax(axis=1)]
        if winners.dtype.kind in "iub" and np.array_equal(winners, winners.astype(np.int32)):
            return own.__array_namespace__().asarray(winners).take(own)
        return winners[devices.to_host(own)]

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """``region_0``, ``region_1`` and so on."""
        check_is_fitted(self)
        _check_feature_names_in(self, input_features, generate_names=False)
        return np.array([f"region_{j}" for j in range(self.n_regions_)], object)

    def describe(self, names: Any = None) -> list[dict[str, Any]]:
        """Each region's size, class mix, centroid and range of training values, by column name."""
        check_is_fitted(self)
        names = _check_feature_names_in(self, names).tolist()
        classes = labels.as_list(self.classes_)
        return [
            {
                "region": j,
                "size": counts.sum().item(),
                "label": classes[counts.argmax()],
                "classes": dict(zip(classes, (counts / counts.sum()).tolist(), strict=True)),
                "row": int(self.indices_[j]) if self.indices_[j] >= 0 else None,
                "centroid": dict(zip(names, self.centroids_[j].tolist(), strict=True)),
                "range": dict(zip(names, map(tuple, self.ranges_[j].tolist()), strict=True)),
            }
            for j, counts in enumerate(self.table_)
        ]
