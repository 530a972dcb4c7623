"""Lloyd's step for a block of candidates."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxclust.core.arrays import apply, first_least, product, ratio
from jaxclust.core.tiling import Rows, fold

_MOST_DIRECT_COLUMNS = 4


class Centers(NamedTuple):
    """A block of candidates.

    Attributes:
        points: The centres.
        used: Which slots hold one.
        metric: A matrix M for each candidate, or its diagonal, making the squared distance
            ``v @ M @ v``. None is the Euclidean distance.
    """

    points: Float[Array, "block k columns"]
    used: Bool[Array, "block k"]
    metric: Array | None = None


def _distances(centers: Centers, x: Float[Array, "columns rows"]) -> Float[Array, "k block rows"]:
    """Squared distances, less a term that is the same for all of a candidate's centres."""
    points = jnp.swapaxes(centers.points, 0, 1)
    barred = jnp.where(centers.used.T, 0, jnp.inf).astype(x.dtype)
    if centers.metric is None and len(x) <= _MOST_DIRECT_COLUMNS:
        squares = ((points[..., j, None] - x[j][None, None]) ** 2 for j in range(len(x)))
        return lax.optimization_barrier(sum(squares, barred[..., None]))
    mapped = points
    if centers.metric is not None:
        mapped = (jnp.multiply if centers.metric.ndim == 2 else apply)(centers.metric[None], points)
    lengths = jnp.sum(points * mapped, axis=-1) + barred
    return lengths[..., None] + product("kbd,dt->kbt", -2 * mapped, x)


def nearest(centers: Centers, x: Float[Array, "columns rows"]) -> Int[Array, "block rows"]:
    """The slot of each row's nearest centre. The first wins a tie."""
    return first_least(_distances(centers, x))


def memberships(centers: Centers, x: Array, weights: Array) -> Float[Array, "k block rows"]:
    """Each row's weight in the slot of its nearest centre, and 0 in the others."""
    slots = jnp.arange(centers.used.shape[1], dtype=jnp.int32)[:, None, None]
    return jnp.where(nearest(centers, x)[None] == slots, weights[None, None], 0)


def with_ones(x: Float[Array, "columns rows"]) -> Float[Array, "1+columns rows"]:
    """The features ``[1, x]``, whose product with memberships is counts and sums."""
    return jnp.pad(x, [(1, 0), (0, 0)], constant_values=1)


def step(centers: Centers, rows: Rows) -> Centers:
    """Move each centre to the mean of its rows. One without rows stays where it is."""

    def statistics(tile: tuple[Array, Array]) -> Array:
        x, weights = tile
        return product("kbt,ft->kbf", memberships(centers, x, weights), with_ones(x))

    sums = jnp.swapaxes(fold(statistics, rows), 0, 1)
    counts = sums[..., :1]
    return centers._replace(
        points=jnp.where(counts > 0, ratio(sums[..., 1:], counts), centers.points)
    )


def errors(centers: Centers, x: Array) -> tuple[Array, Float[Array, "block rows"]]:
    """Each row's slot and its squared Euclidean distance from there, free of cancellation."""
    labels = nearest(centers, x)
    own = jnp.take_along_axis(centers.points, labels[..., None], axis=1, mode="clip")
    return labels, jnp.sum((own - x.T[None]) ** 2, axis=-1)
