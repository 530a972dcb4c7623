"""Rows against fitted centres."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from jaxclust.core import distances, tiling
from jaxclust.core.arrays import product
from jaxclust.core.programs import compiled
from jaxclust.kmeans import descent
from jaxclust.kmeans.lloyd import Centers

# A product loses digits of a squared distance that is below this share of the squared lengths.
_NEAR = 1e-3


def _assign(points: Array, X: Array) -> tuple[Array, Array]:
    tile_rows = tiling.plan(len(X), 1, len(points), X.shape[1]).tile_rows
    # One pass does not repay transposing the table.
    rows = tiling.tile((X,), tile_rows, lazily=X.shape[1] > distances.FEW_COLUMNS)
    return descent.assign(Centers(points[None], jnp.ones((1, len(points)), bool)), rows, len(X))


@compiled()
def nearest(points: Float[Array, "k d"], X: Array) -> Int[Array, " rows"]:
    """Each row's nearest centre. The first wins a tie."""
    return _assign(points, X)[0][:, 0]


@compiled()
def errors(points: Float[Array, "k d"], X: Array) -> Float[Array, " rows"]:
    """Each row's squared distance from its nearest centre."""
    return _assign(points, X)[1][:, 0]


@compiled("squared")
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

    form: Callable[[Array], Array] = by_differences if X.shape[1] <= 16 else by_product
    squares = tiling.map_blocks(form, X, tiling.plan(len(X), 1, len(points)).tile_rows)
    return squares if squared else jnp.sqrt(squares)
