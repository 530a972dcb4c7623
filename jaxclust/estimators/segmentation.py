"""The DirectedSegmentation estimator."""

from typing import Any, Self

import jax
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils import compute_sample_weight
from sklearn.utils.validation import _check_feature_names_in, check_is_fitted

from jaxclust import directed
from jaxclust.core import inputs
from jaxclust.directed import regions, subsets
from jaxclust.disparity import Disparity
from jaxclust.estimators import clusterers, labels, tables


class DirectedSegmentation(ClassifierMixin, TransformerMixin, BaseEstimator):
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

    Attributes:
        n_regions_: The number of regions. None of them is empty.
        centroids_: ``[regions, d]``, in the user's units.
        indices_: Each centroid's training row, or -1 where it is none.
        table_: The training rows of each region and class; with weights, their sum.
        score_: The disparity of ``table_``.
        classes_: The labels, in the order of the table's columns.
        scale_: Each column's standard deviation, or infinity for a constant column.
        ranges_: The least and the largest training value, as ``[regions, d, 2]``.

    Example:
        >>> from jaxclust import DirectedSegmentation
        >>> X, y = [[1.0], [2.0], [3.0], [11.0], [12.0]], ["low", "low", "low", "high", "high"]
        >>> model = DirectedSegmentation(random_state=0).fit(X, y)
        >>> model.n_regions_, model.predict([[0.0], [20.0]]).tolist()
        (2, ['low', 'high'])
    """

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
        max_generations: int = directed.segmentation.MAX_GENERATIONS,
        patience: int = directed.segmentation.PATIENCE,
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

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Search for the regions. ``X`` is ``[rows, columns]``, and ``y`` a label for each row."""
        least = inputs.check_count("min_regions", self.min_regions, 2)
        most = inputs.check_count("max_regions", self.max_regions, least)
        inputs.check_choice("features", self.features, ("presence", "membership"))
        X = tables.validate(self, X, reset=True)
        self.classes_, codes = labels.encode(y, len(X))
        weights = tables.validate_weights(sample_weight, len(X))
        if self.class_weight is not None:
            weights = weights * self._class_weights(codes, weights)[codes]
        is_weighted = sample_weight is not None or self.class_weight is not None
        kept = np.flatnonzero(weights)
        X, codes, weights = tables.drop_weightless(weights, X, codes, weights)
        labels.check_several(codes)
        if (n_distinct := tables.count_distinct(X, least)) < least:
            raise ValueError(f"X has {n_distinct} distinct rows, fewer than min_regions={least}.")

        table = tables.for_fitting(X, weights, by_column=True)
        search, size = self.search, len(table.X)
        if search == "exhaustive":
            subsets.check_exhaustive(size := len(X), least, most)
        elif not isinstance(search, str):
            centres = clusterers.centres(search, X, weights, least, most, self.random_state)
            search = (centres - table.origin) / table.scale
        found = jax.device_get(
            directed.search(
                tables.make_key(self.random_state),
                table.X[:size],
                np.pad(codes, (0, size - len(X)), constant_values=-1),
                n_classes=len(self.classes_),
                min_regions=least,
                max_regions=most,
                disparity=self.disparity,
                search=search,
                weights=table.weights[:size] if is_weighted else None,
                refine=self.refine,
                n_trials=self.n_trials,
                population_size=self.population_size,
                max_generations=self.max_generations,
                patience=self.patience,
                is_padded=True,
            )
        )
        if np.isnan(found.score):
            raise ValueError(
                f"No candidate had min_regions={least} regions with rows in them, and a disparity "
                "that is a number. If nearly all rows are alike, drop the repeats and weight them."
            )
        self._describe(found, table, X, codes, weights if is_weighted else None)
        rows = found.indices[: self.n_regions_]
        self.indices_ = np.where(rows >= 0, kept[rows], -1)
        return self

    def _class_weights(self, codes: np.ndarray, weights: np.ndarray) -> np.ndarray:
        if self.class_weight != "balanced":
            each = compute_sample_weight(self.class_weight, self.classes_)
            return inputs.check_weights(each, len(each), "class_weight")
        totals = np.bincount(codes, weights)
        return totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, 1)

    def _describe(
        self,
        found: directed.Segmentation,
        table: tables.Padded,
        X: np.ndarray,
        codes: np.ndarray,
        weights: np.ndarray | None,
    ) -> None:
        """Set the attributes, in float64 and in the user's units."""
        k, n_classes = int(found.n_regions), len(self.classes_)
        used = np.arange(len(found.centroids)) < k
        self._regions = regions.Regions._make([found.centroids[None], used[None], found.scale])
        self._frame = (table.origin, table.scale)
        self.n_regions_, self.score_ = k, float(found.score)
        rows = found.indices[:k]
        self.scale_ = found.scale * table.scale
        moved = found.centroids[:k] * table.scale + table.origin
        self.centroids_ = X[rows].astype(np.float64) if rows[0] >= 0 else moved
        own = self._locate(X)[0]
        self.table_ = np.bincount(own * n_classes + codes, weights, k * n_classes).reshape(k, -1)
        order = np.argsort(own.astype(np.uint8), kind="stable")
        columns, starts = X.T.take(order, axis=1), np.searchsorted(own[order], np.arange(k))
        ends = [extreme.reduceat(columns, starts, axis=1) for extreme in (np.minimum, np.maximum)]
        self.ranges_ = np.array(ends, np.float64).T

    def _locate(self, X: np.ndarray, with_membership: bool = False) -> tuple[np.ndarray, ...]:
        def locate(rows: np.ndarray) -> Any:
            return regions.locate(self._regions, rows, with_membership)

        return tables.map_chunks(locate, X, *self._frame)

    def apply(self, X: Any) -> np.ndarray:
        """Each row's region."""
        return self._locate(tables.validate(self, X, reset=False))[0]

    def transform(self, X: Any) -> np.ndarray:
        """A column for each region, which is 0 except in the row's own. See ``features``."""
        X = tables.validate(self, X, reset=False)
        own, *membership = self._locate(X, self.features == "membership")
        columns = np.zeros((len(X), self.n_regions_))
        columns[np.arange(len(X)), own] = membership[0] if membership else 1
        return columns

    def predict_proba(self, X: Any) -> np.ndarray:
        """The class mix of each row's region."""
        own = self.apply(X)
        return (self.table_ / self.table_.sum(axis=1, keepdims=True)).take(own, axis=0)

    def predict(self, X: Any) -> np.ndarray:
        """The most common class in each row's region."""
        own = self.apply(X)
        return self.classes_[self.table_.argmax(axis=1)][own]

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """``region_0``, ``region_1`` and so on."""
        check_is_fitted(self)
        _check_feature_names_in(self, input_features, generate_names=False)
        return np.array([f"region_{j}" for j in range(self.n_regions_)], object)

    def describe(self, names: Any = None) -> list[dict[str, Any]]:
        """Each region's size, class mix, centroid and range of training values, by column name."""
        check_is_fitted(self)
        names, classes = _check_feature_names_in(self, names).tolist(), self.classes_.tolist()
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
