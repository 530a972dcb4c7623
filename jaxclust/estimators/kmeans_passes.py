"""k-means on rows that come a chunk at a time."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxclust.estimators.rows import frames, sources
from jaxclust.estimators.rows.chunks import Pass
from jaxclust.estimators.rows.frames import Frame
from jaxclust.kmeans import lloyd, placing

_MOST_APPEAL = 1e4


def _labels(points: Array, X: Array, *_: None) -> Array:
    return placing.assign(points, X)[0]


def _distances(points: Array, X: Array, _: None, __: None, squared: bool) -> Array:
    return placing.distances_from(points, X, squared)


def _inertia(points: Array, X: Array, weights: Array, _: None) -> Array:
    return jnp.sum(weights * placing.assign(points, X)[1])


def _sums(points: Array, X: Array, weights: Array, _: None) -> Array:
    centers = lloyd.Centers(points[None], jnp.ones((1, len(points)), bool))
    # Short tiles keep a long run of equal values from drifting in float32.
    return lloyd.sums(centers, lloyd.tile(X, weights, len(points), is_one_pass=True, min_tiles=4))[
        0
    ]


def appeal(parameters: tuple[Array, Array], X: Array, *_: None) -> Array:
    """One, plus each row's squared distance over the mean of those."""
    points, mean_error = parameters
    return 1 + jnp.fmin(placing.assign(points, X)[1] / mean_error, _MOST_APPEAL)


@frames.remembered
def _prepared(centres: np.ndarray) -> tuple[np.ndarray, Frame]:
    origin = np.sort(centres, axis=0)[len(centres) // 2]
    reaches = np.sort(np.abs(centres - origin).max(axis=1))
    frame = Frame.near(
        origin, reaches[(len(reaches) - 1) // 2] or reaches[-1] or np.abs(origin).max()
    )
    return ((centres - frame.origin) / frame.scale).astype(frames.device_dtype()), frame


class Placing:
    """Rows against centres that are in the user's units."""

    def __init__(
        self, centres: np.ndarray, X: sources.Rows, mesh: Any, is_finite: bool = True
    ) -> None:
        self.points, frame = _prepared(np.asarray(centres))
        self.rows, self.scale = Pass(X, frame, False, mesh, is_finite), float(frame.scale[0])

    def labels(self) -> Any:
        """Each row's nearest centre. The first wins a tie."""
        return dataclasses.replace(self.rows, width=0).map(_labels, self.points, dtype=np.int32)

    def distances(self, squared: bool, dtype: Any, factor: float = 1) -> Any:
        """Each row's distance from each centre, times ``factor``."""
        unit = factor * self.scale ** (1 + squared)
        rows = dataclasses.replace(self.rows, width=len(self.points))
        return rows.map(_distances, self.points, squared, dtype=dtype, unit=unit)

    def inertia(self, weights: np.ndarray) -> float:
        """The weighted sum of squared distances."""
        return float(self.rows.sum(_inertia, [self.points], weights)[0]) * self.scale**2

    def totals(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weight of each centre's rows as ``[k, 1]``, and their mean, or NaN without any."""
        sums = self.rows.sum(_sums, [self.points], weights)[0]
        with np.errstate(invalid="ignore"):
            return sums[:, :1], sums[:, 1:] / sums[:, :1] * self.scale + self.rows.frame.origin
