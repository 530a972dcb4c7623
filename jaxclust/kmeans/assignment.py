"""Rows against fitted centres: inside a program, and for a user's rows a chunk at a time."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from jaxclust.core import devices, distances, tiling
from jaxclust.core.arrays import device_dtype, product
from jaxclust.core.backend import Backend
from jaxclust.data import padding, sources
from jaxclust.data.chunks import Chunk, Chunks
from jaxclust.data.standardizer import Standardizer
from jaxclust.data.tables import Tile
from jaxclust.kmeans import lloyd

# A product loses digits of a squared distance that is below this share of the squared lengths.
_NEAR = 1e-3


def _block_of_one(points: Array) -> lloyd.Centers:
    return lloyd.Centers(points[None], jnp.ones((1, len(points)), bool))


def assign(
    points: Float[Array, "k d"], X: Array, backend: Backend
) -> tuple[Int[Array, " rows"], Array]:
    """Each row's nearest centre, or the first of several, and its squared distance from there."""
    rows = lloyd.tile(Tile(X, None), len(points), backend, is_one_pass=True)
    return tiling.take(lloyd.assign(_block_of_one(points), rows, len(X)), (slice(None), 0))


def _labels(points: Array, chunk: Chunk) -> Array:
    return assign(points, chunk.X, chunk.backend)[0]


def errors(points: Array, chunk: Chunk) -> Array:
    """Each row's squared distance from its nearest centre."""
    return assign(points, chunk.X, chunk.backend)[1]


def inertia(points: Array, chunk: Chunk) -> Array:
    """The weighted sum of ``errors``."""
    return jnp.sum(chunk.weights * errors(points, chunk))


def sums(points: Array, chunk: Chunk) -> Float[Array, "1 k 1+d"]:
    """As in ``lloyd.sums``."""
    # Short tiles keep a long run of equal values from drifting in float32.
    whole = Tile(chunk.X, chunk.weights)
    rows = lloyd.tile(whole, len(points), chunk.backend, is_one_pass=True, min_tiles=4)
    return lloyd.sums(_block_of_one(points), rows)


def _distances(points: Float[Array, "k d"], chunk: Chunk, squared: bool) -> Float[Array, "rows k"]:
    def by_differences(x: Array) -> Array:
        return distances.squared(x.T[..., None], points.T[:, None])

    def by_product(x: Array) -> Array:
        lengths = jnp.sum(x**2, axis=1, keepdims=True) + jnp.sum(points**2, axis=1)[None]
        squares = lengths - 2 * product("td,kd->tk", x, points)
        return lax.cond(
            jnp.any(squares < _NEAR * lengths), lambda: by_differences(x), lambda: squares
        )

    form = by_differences if points.shape[1] <= distances.FEW_COLUMNS else by_product
    plan = tiling.plan(chunk.backend, len(chunk.X), 1, len(points))
    squares = tiling.map_blocks(form, chunk.X, plan.tile_rows, devices.ROWS)
    return squares if squared else jnp.sqrt(squares)


@padding.remembered
def _standardised(centers: np.ndarray) -> tuple[np.ndarray, Standardizer]:
    origin = np.sort(centers, axis=0)[len(centers) // 2]
    reaches = np.sort(np.abs(centers - origin).max(axis=1))
    reach = reaches[(len(reaches) - 1) // 2] or reaches[-1] or np.abs(origin).max()
    standardizer = Standardizer(origin, np.full_like(origin, reach)).rounded()
    return standardizer.transform(centers).astype(device_dtype()), standardizer


def directions(X: Any, first_row: int) -> Any:
    """Rows at length 1, for the cosine distance."""
    sources.check_values(X, first_row, False)
    X = X.astype(np.float32 if X.dtype == np.float32 else np.float64, copy=False)
    largest = abs(X).max(axis=1, keepdims=True)
    if float(largest.min()) == 0:
        row = first_row + int(largest.argmin())
        raise ValueError(f"Row {row} is all zeros, so it has no cosine distance.")
    X = X / largest
    return X / (X**2).sum(axis=1, keepdims=True) ** 0.5


class Assignment:
    """A user's rows against centres that are in the user's units."""

    def __init__(
        self, centers: np.ndarray, X: sources.Source, mesh: Any, is_finite: bool = True
    ) -> None:
        self.points, standardizer = _standardised(np.asarray(centers, np.float64))
        self.rows = Chunks(X, standardizer, False, mesh, is_finite)
        self.scale = float(standardizer.scale[0])

    def labels(self) -> Any:
        """Each row's nearest centre. The first wins a tie."""
        return dataclasses.replace(self.rows, width=0).map(_labels, self.points, dtype=np.int32)

    def distances(self, squared: bool, factor: float = 1) -> Any:
        """Each row's distance from each centre, times ``factor``. Float32 rows give float32."""
        unit = factor * self.scale ** (1 + squared)
        rows = dataclasses.replace(self.rows, width=len(self.points))
        dtype = np.float32 if rows.X.dtype == np.float32 else np.float64
        return rows.map(_distances, self.points, squared, dtype=dtype, unit=unit)

    def inertia(self, weights: np.ndarray) -> float:
        """The weighted sum of squared distances."""
        return float(self.rows.sum(inertia, [self.points], weights)[0]) * self.scale**2

    def means(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weight of each centre's rows, and their mean, or NaN without any."""
        counts, totals = np.split(self.rows.sum(sums, [self.points], weights)[0][0], [1], axis=1)
        with np.errstate(invalid="ignore"):
            return counts[:, 0], self.rows.standardizer.inverse_transform(totals / counts)
