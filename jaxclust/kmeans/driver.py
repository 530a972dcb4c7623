"""k-means on a user's rows, from the host: at once in memory, or on a sample and then by passes."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxclust.core import devices
from jaxclust.core.arrays import device_dtype
from jaxclust.core.status import Status
from jaxclust.data import samples, sources
from jaxclust.data.chunks import Chunk
from jaxclust.data.dataset import Dataset
from jaxclust.data.standardizer import Standardizer
from jaxclust.kmeans import assignment, descent, fitting, tuning
from jaxclust.kmeans.assignment import Assignment
from jaxclust.kmeans.fitting import KMeansConfig, Settings
from jaxclust.kmeans.lloyd import Centers


class Fitted(NamedTuple):
    """A clustering in the user's units. The inertia is of squared distances, for any metric."""

    centers: np.ndarray
    inertia: float
    status: Status
    n_steps: int
    scores: np.ndarray

    @classmethod
    def of(cls, state: descent.State, standardizer: Standardizer, unit: float, scores: Any) -> Any:
        """From a block of one, whose weights were divided by ``unit``."""
        if (status := Status(int(state.status[0]))) == Status.NOT_FINITE:
            raise ValueError("The inertia overflows: some rows are too far from all the others.")
        points = np.asarray(state.centers.points[state.centers.used], np.float64)
        inertia = float(state.inertia[0]) * float(standardizer.scale[0]) ** 2 * float(unit)
        centers = standardizer.inverse_transform(points)
        return cls(centers, inertia, status, int(state.n_steps[0]), scores)


class StreamedLloyd(descent.Lloyd):
    """The sums over the rows for a block of one, from chunks and in float64."""

    def __init__(self, data: Dataset, standardizer: Standardizer) -> None:
        self._chunks = dataclasses.replace(data.chunks(standardizer), is_finite=True)
        self._weights, self.block, self.eps = data.shares, 1, np.finfo(device_dtype()).eps

    def _sum(self, kernel: Callable, centers: Centers) -> Any:
        return self._chunks.sum(kernel, [centers.points[0].astype(device_dtype())], self._weights)[
            0
        ]

    def sums(self, centers: Centers) -> Any:
        return self._sum(assignment.sums, centers)

    def measure(self, centers: Centers) -> tuple[Any, Callable[[], tuple[Any, Any]]]:
        return self._sum(assignment.inertia, centers)[None], functools.partial(self._worst, centers)

    def _worst(self, centers: Centers) -> tuple[np.ndarray, np.ndarray]:
        points = centers.points[0].astype(device_dtype())

        def largest(found: np.ndarray) -> np.ndarray:
            return found[:, np.argsort(-found[0], kind="stable")[: len(points)]]

        def of_chunk(at: slice, parts: list[Any]) -> np.ndarray:
            errors = devices.to_host(parts[0])[: at.stop - at.start] * self._weights[at]
            return largest(np.array([errors, np.arange(at.start, at.stop)]))

        each = self._chunks.visit(of_chunk, assignment.errors, [points])
        errors, rows = largest(np.hstack(list(each)))
        rows, order = np.unique(rows.astype(np.int64), return_inverse=True)
        values = self._chunks.standardizer.transform(sources.take(self._chunks.X, rows)[order])
        return errors[None], values[None]


def _standardizer(data: Dataset, config: KMeansConfig) -> Standardizer:
    if config.cosine:
        return Standardizer.identity(data.X.shape[1])
    return data.standardizer(one_scale=True, is_rounded=True)


def _in_memory(key: jax.Array, data: Dataset, settings: Settings, config: KMeansConfig) -> Fitted:
    standardizer = _standardizer(data, config)
    given, stopping, patience = settings.standardised(standardizer, config.cosine)
    given = None if given is None else given.astype(device_dtype())
    settings = Settings(given, stopping._replace(shift_tol=float(stopping.shift_tol)), patience)
    table = data.table(standardizer, wide=False)
    winner, scores = devices.to_host(fitting.search(key, table, settings, config, mesh=data.mesh))
    return Fitted.of(winner, standardizer, data.weights.max(), scores)


def _importance(parameters: tuple[jax.Array, jax.Array], chunk: Chunk) -> jax.Array:
    """One, plus each row's squared distance over the mean of those."""
    points, mean_error = parameters
    return 1 + jnp.fmin(assignment.errors(points, chunk) / mean_error, tuning.MOST_IMPORTANCE)


def fit(
    key: jax.Array, data: Dataset, settings_for: Callable[[Any], Settings], config: KMeansConfig
) -> Fitted:
    """Cluster the rows. ``settings_for`` is given those that are in memory.

    A stream is searched on a sample, again on one that favours far rows, and finished on all.
    """
    if not data.is_streamed:
        return _in_memory(key, data, settings_for(data.X), config)
    size = data.sample_size(tuning.STREAM_ROWS, tuning.SEEDING_ROWS_PER_CENTER * config.n_slots)
    some = data.take(*samples.by_weight(key, data.weights, size))
    settings, standardizer = settings_for(some.X), _standardizer(some, config)
    given, stopping, patience = settings.standardised(standardizer, config.cosine)
    estimate, scores = 0.0, np.full(1, np.nan)
    if patience is not None or given.ndim > 2:
        found = _in_memory(key, some, settings, config)
        rough = Assignment(found.centers, data.X, data.mesh)
        error = rough.points.dtype.type(found.inertia / data.weights.sum() / rough.scale**2)
        far = (rough.rows, _importance, (rough.points, error))
        some = data.take(
            *samples.by_importance(jax.random.fold_in(key, 1), data.weights, size, *far)
        )
        found = _in_memory(key, some, settings, config)
        given, scores = standardizer.transform(found.centers), found.scores
        estimate = found.inertia / standardizer.scale[0] ** 2 / data.weights.max()
    first = descent.init(Centers(given[None], np.ones((1, len(given)), bool)))  # type: ignore[arg-type]
    first = first._replace(inertia=first.inertia + estimate)
    rows = StreamedLloyd(data, standardizer)
    last = descent.descend(first, rows, stopping, np.inf, config.cosine)
    return Fitted.of(last, standardizer, data.weights.max(), scores)


def update(
    centers: np.ndarray, counts: np.ndarray, data: Dataset, cosine: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The centres and their counts, once each is the mean of a batch's nearest rows too."""
    new, means = Assignment(centers, data.X, data.mesh, is_finite=False).means(data.weights)
    moved, has_rows = centers.astype(np.float64), new > 0
    moved[has_rows] += (new / np.where(has_rows, counts + new, 1))[has_rows, None] * (
        means - centers
    )[has_rows]
    return descent.on_sphere(moved, centers) if cosine else moved, counts + new


def count(labels: Any, weights: np.ndarray, k: int) -> np.ndarray:
    """Each cluster's weight. In parts, since ``bincount`` copies what it is given."""
    labels = devices.to_host(labels)
    parts = (slice(start, start + 2**20) for start in range(0, len(labels), 2**20))
    return sum((np.bincount(labels[at], weights[at], k) for at in parts), np.zeros(k))
