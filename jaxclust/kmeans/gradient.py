"""The derivative of a k-means fit in the rows and their weights, with each row's cluster held."""

import functools
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxclust.core import frame, implicit, tiling
from jaxclust.core.arrays import ratio
from jaxclust.kmeans import descent, lloyd


def _formula(
    cosine: bool, inputs: tuple[Array, Array | None], constants: tuple[Array, Array]
) -> tuple[Array, Array]:
    (X, weights), (centers, labels) = inputs, constants
    centers = jnp.nan_to_num(centers)
    k, d = centers.shape
    if cosine:
        X = descent.unit_length(X)
    ones = jnp.ones(d, X.dtype)
    table = frame.in_frame(X - centers[labels], weights, None, 0 * ones, ones)
    rows = tiling.tile((*table.rows, labels), tiling.plan(len(X), 1, k, d).tile_rows)
    sums = tiling.fold(lambda tile: lloyd.sum_by_label(tile[2][None], tile[0], tile[1], k), rows)[0]
    means = centers + ratio(sums[:, 1:], sums[:, :1])
    # The centres minimise the inertia, so their own moves do not change it.
    inertia = jnp.sum(table.weights * jnp.sum(table.values**2, axis=1))
    inertia *= 1 if weights is None else lax.stop_gradient(jnp.max(weights))
    return (descent.unit_length(means), inertia / 2) if cosine else (means, inertia)


def attach(fit: Any, cosine: bool, X: Array, weights: Array | None) -> Any:
    """Give a result's ``centers`` and ``inertia`` their derivatives."""
    centers, inertia = implicit.standing_for(
        functools.partial(_formula, cosine),
        (fit.centers, fit.inertia),
        (X, weights),
        (fit.centers, fit.labels),
    )
    return fit._replace(centers=centers, inertia=inertia)
