"""The derivative of a k-means fit in the rows and their weights, with each row's cluster held."""

import functools
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxclust.core import implicit, tiling
from jaxclust.core.arrays import ratio
from jaxclust.core.backend import Backend
from jaxclust.data import tables
from jaxclust.data.standardizer import Standardizer
from jaxclust.kmeans import descent, lloyd


def _formula(
    cosine: bool, inputs: tuple[Array, Array | None], constants: tuple[Array, Array, Backend]
) -> tuple[Array, Array]:
    (X, weights), (centers, labels, backend) = inputs, constants
    centers = jnp.nan_to_num(centers)
    k, d = centers.shape
    if cosine:
        X = descent.unit_length(X)
    unchanged = Standardizer.identity(d, X.dtype)
    table = tables.for_gradient(X - centers[labels], weights, None, unchanged, backend)
    plan = tiling.plan(backend, len(X), 1, k, d)
    rows = tiling.tile((labels[:, None], tables.Tile(table.values, table.weights)), plan)
    sums = tiling.fold(lambda tile: lloyd.sum_by_label(tile[0], tile[1], k, backend), rows)[0]
    means = centers + ratio(sums[:, 1:], sums[:, :1])
    # The centres minimise the inertia, so their own moves do not change it.
    inertia = jnp.sum(table.weights * jnp.sum(table.values**2, axis=1))
    inertia *= 1 if weights is None else lax.stop_gradient(jnp.max(weights))
    return (descent.unit_length(means), inertia / 2) if cosine else (means, inertia)


def attach(fit: Any, cosine: bool, X: Array, weights: Array | None, backend: Backend) -> Any:
    """Give a result's ``centers`` and ``inertia`` their derivatives."""
    centers, inertia = implicit.with_jvp(
        functools.partial(_formula, cosine),
        (fit.centers, fit.inertia),
        (X, weights),
        (fit.centers, fit.labels, backend),
    )
    return fit._replace(centers=centers, inertia=inertia)
