"""Rows against fitted centres."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from jaxclust.core import devices, distances, tiling
from jaxclust.core.arrays import product
from jaxclust.kmeans import descent, lloyd

# A product loses digits of a squared distance that is below this share of the squared lengths.
_NEAR = 1e-3


def assign(points: Float[Array, "k d"], X: Array) -> tuple[Int[Array, " rows"], Array]:
    """Each row's nearest centre, or the first of several, and its squared distance from there."""
    rows = lloyd.tile(X, X[:, 0], len(points), is_one_pass=True)
    centers = lloyd.Centers(points[None], jnp.ones((1, len(points)), bool))
    return tiling.take(descent.assign(centers, rows, len(X)), (slice(None), 0))


def distances_from(points: Float[Array, "k d"], X: Array, squared: bool) -> Float[Array, "rows k"]:
    """Each row's distance from each centre."""

    def by_differences(x: Array) -> Array:
        return distances.squared(x.T[..., None], points.T[:, None])

    def by_product(x: Array) -> Array:
        lengths = jnp.sum(x**2, axis=1, keepdims=True) + jnp.sum(points**2, axis=1)[None]
        squares = lengths - 2 * product("td,kd->tk", x, points)
        return lax.cond(
            jnp.any(squares < _NEAR * lengths), lambda: by_differences(x), lambda: squares
        )

    form: Callable[[Array], Array] = (
        by_differences if X.shape[1] <= distances.FEW_COLUMNS else by_product
    )
    squares = tiling.map_blocks(
        form, X, tiling.plan(len(X), 1, len(points)).tile_rows, devices.ROWS
    )
    return squares if squared else jnp.sqrt(squares)
