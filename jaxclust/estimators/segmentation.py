"""The DirectedSegmentation estimator."""

from typing import Any, Self

import jax
import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils.validation import _check_feature_names_in, check_is_fitted

from jaxclust import directed, disparity
from jaxclust.core import devices, inputs, tiling
from jaxclust.directed import regions, subsets
from jaxclust.disparity import Disparity
from jaxclust.estimators import clusterers, labels
from jaxclust.estimators.accuracy import AccuracyMixin
from jaxclust.estimators.base import TableEstimator
from jaxclust.estimators.rows import frames, precision, samples, sources, tables
from jaxclust.estimators.rows.chunks import Pass

_SAMPLE_ROWS = 2**18
_FEW_ROWS = 2**16


def _own(found: regions.Regions, X: jax.Array, *_: None) -> jax.Array:
    return regions.locate(found, X)[0]


def _features(found: regions.Regions, X: jax.Array, _: None, __: None, kind: str) -> jax.Array:
    own, membership = regions.locate(found, X)
    columns = jax.nn.one_hot(own, found.used.shape[1], dtype=X.dtype)
    return columns * membership[:, None] if kind == "membership" else columns


def _ranges(X: Any, own: Any, k: int) -> np.ndarray:
    """The least and the largest value of regions 0 to ``k - 1``, as ``[k, d, 2]``."""
    if isinstance(X, jax.Array):
        ends = [extreme(X, own, k) for extreme in (jax.ops.segment_min, jax.ops.segment_max)]
        return np.stack(devices.to_host(ends), axis=-1).astype(np.float64)
    ranges = np.tile([np.inf, -np.inf], (k + 1, X.shape[1], 1))
    for at, piece in sources.pieces(X):
        order = np.argsort(own[at].astype(np.uint16), kind="stable")
        seen = np.flatnonzero(np.bincount(own[at]))
        columns, starts = piece.T.take(order, axis=1), np.searchsorted(own[at][order], seen)
        for end, extreme in enumerate((np.minimum, np.maximum)):
            found = extreme.reduceat(columns, starts, axis=1).T
            ranges[seen, :, end] = extreme(ranges[seen, :, end], found)
    return ranges[:k]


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
        self.mesh = mesh

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "table_")

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Search for the regions. ``X`` is ``[rows, columns]``, and ``y`` a label for each row."""
        least = inputs.check_count("min_regions", self.min_regions, 2)
        most = inputs.check_count("max_regions", self.max_regions, least)
        inputs.check_choice("features", self.features, ("presence", "membership"))
        X = sources.for_fitting(self, X)
        self.classes_, codes = labels.encode(y, len(X))
        weights = sources.validate_weights(sample_weight, len(X))
        if self.class_weight is not None:
            weights = weights * self._class_weights(codes, weights)[codes]
        is_weighted = sample_weight is not None or self.class_weight is not None
        labels.check_several(codes[weights > 0] if is_weighted else codes)
        if (n_distinct := sources.count_distinct(X, weights, least)) < least:
            raise ValueError(f"X has {n_distinct} distinct rows, fewer than min_regions={least}.")
        with self._precision_for(X, weights):
            self._fit_regions(X, codes, weights, is_weighted, least, most)
        return self

    def _fit_regions(
        self,
        X: sources.Rows,
        codes: np.ndarray,
        weights: np.ndarray,
        is_weighted: bool,
        least: int,
        most: int,
    ) -> None:
        key, is_streamed = (
            tables.make_key(self.random_state, self._mesh_for(X)),
            sources.is_streamed(X),
        )
        if is_streamed:
            # Each class has an equal claim to half of the sample.
            totals = np.bincount(codes, weights)
            appeal = (1 + totals.mean() / np.where(totals > 0, totals, np.inf))[codes]
            size = samples.size_for(X, _SAMPLE_ROWS, 64 * most)
            kept, amounts = samples.by_weight(key, weights * appeal, size)
            amounts /= appeal[kept]
        else:
            kept = np.flatnonzero(weights)
            amounts = weights if len(kept) == len(X) else weights[kept]
        some = X if len(kept) == len(X) and not is_streamed else sources.take(X, kept)
        rows = self._search(
            key, some, codes[kept], amounts, is_weighted or is_streamed, least, most
        )
        self.indices_ = np.where(rows >= 0, kept[rows], -1)
        self._count(X, codes, weights if is_weighted else None)
        if is_streamed:
            table = jax.numpy.asarray(self.table_[None], float)
            self.score_ = float(disparity.resolve(self.disparity)(table)[0])

    def _search(
        self,
        key: jax.Array,
        X: Any,
        codes: np.ndarray,
        weights: np.ndarray,
        is_weighted: bool,
        least: int,
        most: int,
    ) -> np.ndarray:
        """Set the centroids from rows that are in memory, and return which rows they are."""
        mesh = self._mesh_for(X)
        table = tables.for_fitting(X, weights, tables.OWN_SCALES, mesh=mesh)
        search, size, (origin, scale) = self.search, len(table.X), table.frame
        if isinstance(search, str) and search == "exhaustive":
            subsets.check_exhaustive(size := len(X), least, most)
        elif not isinstance(search, str):
            rows = devices.to_host(X)
            search = clusterers.centres(search, rows, weights, least, most, self.random_state)
            search = (search - origin) / scale
        found = directed.search(
            key,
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
            mesh=mesh,
        )
        found = devices.to_host(found)
        if np.isnan(found.score):
            raise ValueError(
                f"No candidate had min_regions={least} regions with rows in them, and a disparity "
                "that is a number. If nearly all rows are alike, drop the repeats and weight them."
            )
        self.n_regions_, self.score_ = int(found.n_regions), float(found.score)
        self.frame_, self.scale_ = np.array(table.frame), found.scale * scale
        rows = np.asarray(found.indices[: self.n_regions_])
        moved = found.centroids[: self.n_regions_] * scale + origin
        self.centroids_ = devices.to_host(X[rows]).astype(np.float64) if rows[0] >= 0 else moved
        return rows

    def _class_weights(self, codes: np.ndarray, weights: np.ndarray) -> np.ndarray:
        if self.class_weight != "balanced":
            return labels.weights_of(self.classes_, self.class_weight)
        totals = np.bincount(codes, weights)
        return totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, 1)

    def _count(self, X: sources.Rows, codes: np.ndarray, weights: np.ndarray | None) -> None:
        """Set what describes the regions, from all rows and by the rule that ``apply`` uses."""
        k, n_classes = self.n_regions_, len(self.classes_)
        own = devices.to_host(self._map(X, _own, dtype=np.int32))
        self.table_ = np.bincount(own * n_classes + codes, weights, k * n_classes).reshape(k, -1)
        self.ranges_ = _ranges(X, own if weights is None else np.where(weights > 0, own, k), k)

    @precision.as_needed
    def _map(self, X: sources.Rows, kernel: Any, *options: Any, **result: Any) -> Any:
        frame, k = frames.Frame(*self.frame_), len(self.centroids_)
        # Unused slots let segmentations of different sizes share a compiled program.
        used = np.arange(tiling.round_up(k, 8 if len(X) <= _FEW_ROWS else 1)) < k
        centroids = frames.pad(self.centroids_, frame, len(used))
        scale = (self.scale_ / frame.scale).astype(centroids.dtype)
        found = regions.Regions._make([centroids[None], used[None], scale])
        return Pass(X, frame, mesh=self._mesh_for(X)).map(kernel, found, *options, **result)

    def apply(self, X: Any) -> np.ndarray:
        """Each row's region."""
        return self._map(sources.validate(self, X, reset=False), _own)

    def transform(self, X: Any) -> np.ndarray:
        """A column for each region, which is 0 except in the row's own. See ``features``."""
        columns = self._map(sources.validate(self, X, reset=False), _features, self.features)
        return self._for_output(columns[:, : len(self.centroids_)])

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
