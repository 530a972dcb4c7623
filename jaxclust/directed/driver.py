"""Directed segmentation of a user's rows, from the host, and those rows against its regions."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxclust import disparity
from jaxclust.core import devices, tiling
from jaxclust.data import padding, samples, sources
from jaxclust.data.chunks import Chunk, Chunks
from jaxclust.data.dataset import Dataset
from jaxclust.data.standardizer import Standardizer
from jaxclust.directed import regions, segmentation, subsets, tuning

# On up to so many rows, unused slots cost less than compiling for each number of regions would.
_FEW_ROWS = 2**16


def _own(found: regions.Regions, chunk: Chunk) -> jax.Array:
    return regions.locate(found, chunk.X, chunk.backend)[0]


def _features(found: regions.Regions, chunk: Chunk, kind: str) -> jax.Array:
    own, membership = regions.locate(found, chunk.X, chunk.backend)
    columns = jax.nn.one_hot(own, found.used.shape[1], dtype=chunk.X.dtype)
    return columns * membership[:, None] if kind == "membership" else columns


class Centroids(NamedTuple):
    """Fitted regions in the user's units, and the units in which their distances are measured."""

    points: np.ndarray
    scale: np.ndarray
    standardizer: Standardizer

    def _map(self, X: sources.Source, mesh: Any, kernel: Any, *options: Any, **result: Any) -> Any:
        k = len(self.points)
        used = np.arange(tiling.round_up(k, 8 if len(X) <= _FEW_ROWS else 1)) < k
        points = padding.pad(self.points, self.standardizer, len(used))
        scale = (self.scale / self.standardizer.scale).astype(points.dtype)
        found = regions.Regions._make([points[None], used[None], scale])
        return Chunks(X, self.standardizer, mesh=mesh).map(kernel, found, *options, **result)

    def regions_of(self, X: sources.Source, mesh: Any, dtype: Any = None) -> Any:
        """Each row's region."""
        return self._map(X, mesh, _own, dtype=dtype)

    def features(self, X: sources.Source, mesh: Any, kind: str) -> Any:
        """A column for each region, with "presence" or "membership" in the row's own."""
        return self._map(X, mesh, _features, kind)[:, : len(self.points)]


class Fitted(NamedTuple):
    """A segmentation, with the table and the ranges of all rows. An index of -1 is no row."""

    centroids: Centroids
    indices: np.ndarray
    score: float
    table: np.ndarray
    ranges: np.ndarray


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


def _search(
    key: jax.Array, data: Dataset, codes: np.ndarray, is_weighted: bool, options: dict[str, Any]
) -> tuple[Centroids, np.ndarray, float]:
    """The centroids for rows in memory, which rows they are, and their score."""
    X, search, least = data.X, options["search"], options["min_regions"]
    origin, _ = standardizer = data.standardizer(one_scale=False)
    # An origin among the values and powers of two as units round nothing, so ties stay ties.
    standardizer = Standardizer(origin, standardizer.rounded().scale)
    table = data.table(standardizer)
    size = len(table.values)
    if callable(search):
        search = standardizer.transform(search(devices.to_host(X), data.weights))
    elif search == "exhaustive":
        subsets.check_exhaustive(size := len(X), least, options["max_regions"])
    weights = np.pad(data.weights, (0, size - len(X))) if is_weighted else None
    options = options | {"search": search, "weights": weights, "is_padded": True, "mesh": data.mesh}
    classes = np.pad(codes, (0, size - len(X)), constant_values=-1)
    found = segmentation.search(key, table.values[:size], classes, **options)
    rows, points, _, score, k, scale = devices.to_host(found)
    if np.isnan(score):
        raise ValueError(
            f"No candidate had min_regions={least} regions with rows in them, and a disparity "
            "that is a number. If nearly all rows are alike, drop the repeats and weight them."
        )
    rows, moved = rows[:k], standardizer.inverse_transform(points[:k])
    points = devices.to_host(X[rows]).astype(np.float64) if rows[0] >= 0 else moved
    return Centroids(points, scale * standardizer.scale, standardizer), rows, float(score)


def fit(
    key: jax.Array, data: Dataset, codes: np.ndarray, is_weighted: bool, options: dict[str, Any]
) -> Fitted:
    """``directed.search`` with these options, on a sample if the rows are too many.

    Its ``search`` may be a function that makes centroids from rows and their weights.
    """
    X, weights, n_classes = data.X, data.weights, options["n_classes"]
    kept = np.flatnonzero(weights)
    if data.is_streamed:
        # Each class has an equal claim to half of the sample.
        totals = np.bincount(codes, weights)
        importance = (1 + totals.mean() / np.where(totals > 0, totals, np.inf))[codes]
        size = data.sample_size(
            tuning.STREAM_ROWS, tuning.SAMPLE_ROWS_PER_CLASS * options["max_regions"]
        )
        kept, amounts = samples.by_weight(key, weights * importance, size)
        some = data.take(kept, amounts / importance[kept])
    else:
        some = data if len(kept) == len(X) else data.take(kept, weights[kept])
    centroids, rows, score = _search(
        key, some, codes[kept], is_weighted or data.is_streamed, options
    )
    k, own = len(rows), devices.to_host(centroids.regions_of(X, data.mesh, np.int32))
    cells = own * n_classes + codes
    table = np.bincount(cells, weights if is_weighted else None, k * n_classes).reshape(k, -1)
    if data.is_streamed:
        score = float(
            disparity.resolve(options["disparity"])(jax.numpy.asarray(table[None], float))[0]
        )
    ranges = _ranges(X, np.where(weights > 0, own, k) if is_weighted else own, k)
    return Fitted(centroids, np.where(rows >= 0, kept[rows], -1), score, table, ranges)
