"""Greedy k-means++ (Arthur and Vassilvitskii, 2007)."""

import math

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from jaxclust.core import distances
from jaxclust.core.sampling import spread_rows, uniform, weighted_rows
from jaxclust.data.tables import Table
from jaxclust.kmeans import tuning


def n_trials(n_centers: int) -> int:
    """How many rows compete for each centre."""
    return 2 + int(math.log(n_centers))


def draw(
    key: Array, table: Table, n_starts: int, k: int
) -> tuple[Float[Array, "sample columns"], Float[Array, "starts k trials"]]:
    """A seeding sample, drawn by weight so that it needs none, and numbers for ``plus_plus``."""
    size = max(tuning.SEEDING_ROWS, tuning.SEEDING_ROWS_PER_CENTER * k)
    takes_all = table.n_used is None and len(table.values) <= size
    size = 0 if takes_all else size
    numbers = uniform(key, (size + n_starts * k * n_trials(k),), table.values.dtype)
    sample = table.values if takes_all else table.values[spread_rows(table.weights, numbers[:size])]
    return sample, numbers[size:].reshape(n_starts, k, n_trials(k))


def add_center(
    columns: Float[Array, "columns rows"],
    weights: Float[Array, " rows"],
    least: Float[Array, " rows"],
    numbers: Float[Array, " trials"],
) -> tuple[Array, Array]:
    """Draw some rows by their weighted error ``least``, and keep the one that lowers it most.

    Returns the new errors and the row. Infinite errors stand for no centre so far.
    """
    is_first = jnp.isinf(least[0])
    masses = weights * jnp.where(is_first | ~jnp.any(weights * least > 0), 1, least)
    trials = weighted_rows(masses, jnp.where(is_first, numbers[0], numbers))
    if len(columns) <= distances.FEW_COLUMNS:
        squares = distances.squared(columns[:, None], columns[:, trials, None])
    else:
        squares = jnp.sum((columns.T[None] - columns.T[trials, None]) ** 2, axis=-1)
    outcomes = jnp.minimum(least[None], squares)
    best = jnp.argmin(jnp.sum(outcomes * weights[None], axis=-1))
    return outcomes[best], trials[best]


def plus_plus(
    sample: Float[Array, "rows columns"],
    numbers: Float[Array, "k trials"],
    weights: Float[Array, " rows"] | None = None,
) -> Int[Array, " k"]:
    """Choose k well-spread rows, from uniform ``numbers``. Every prefix is a start too."""
    columns, ones = sample.T, jnp.ones_like(sample[:, 0])
    masses = ones if weights is None else weights
    return lax.scan(lambda *state: add_center(columns, masses, *state), ones * jnp.inf, numbers)[1]
