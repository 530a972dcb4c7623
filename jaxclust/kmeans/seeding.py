"""Greedy k-means++ (Arthur and Vassilvitskii, 2007)."""

import math

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from jaxclust.core.arrays import ratio
from jaxclust.core.frame import Table
from jaxclust.core.sampling import spread_rows, uniform

_GROUP = 32


def n_trials(n_centers: int) -> int:
    """How many rows compete for each centre."""
    return 2 + int(math.log(n_centers))


def sample_size(n_centers: int) -> int:
    """How many rows seeding looks at."""
    return max(1024, 64 * n_centers)


def draw(
    key: Array, table: Table, n_starts: int, k: int
) -> tuple[Float[Array, "sample columns"], Float[Array, "starts k trials"]]:
    """A seeding sample, drawn by weight so that it needs none, and numbers for ``plus_plus``."""
    size = sample_size(k)
    numbers = uniform(key, (size + n_starts * k * n_trials(k),), table.values.dtype)
    sample = table.values[spread_rows(table.weights, numbers[:size])]
    return sample, numbers[size:].reshape(n_starts, k, n_trials(k))


def _by_mass(masses: Float[Array, " rows"], numbers: Float[Array, " n"]) -> Int[Array, " n"]:
    """Draw rows by mass: first a group, then a row in it. A full running sum is far slower."""

    def locate(parts: Array, shares: Array) -> tuple[Array, Array]:
        ends = jnp.cumsum(parts, axis=-1)
        target = shares[:, None] * ends[:, -1:]
        index = jnp.minimum(jnp.sum(ends < target, -1, "i4", keepdims=True), parts.shape[-1] - 1)
        beyond = jnp.take_along_axis(ends, index, axis=-1) - target
        return index[:, 0], ratio(beyond, jnp.take_along_axis(parts, index, axis=-1))[:, 0]

    groups = masses.reshape(-1, _GROUP)
    group, rest = locate(jnp.sum(groups, axis=-1)[None], numbers)
    return group * _GROUP + locate(groups[group], 1 - rest)[0]


def plus_plus(
    sample: Float[Array, "rows columns"], numbers: Float[Array, "k trials"]
) -> Int[Array, " k"]:
    """Choose k well-spread rows of a seeding sample. Every prefix is a k-means++ start too.

    Each centre is the best of several rows, drawn by their squared distance from the centres so
    far. ``numbers`` are uniform between 0 and 1.
    """
    columns = sample.T

    def add_center(least: Array, draws: Array) -> tuple[Array, Array]:
        is_first = jnp.isinf(least[0])
        trials = _by_mass(jnp.where(is_first, 1, least), jnp.where(is_first, draws[0], draws))
        distances = jnp.sum((columns[:, None] - sample[trials].T[..., None]) ** 2, axis=0)
        outcomes = jnp.minimum(least[None], distances)
        best = jnp.argmin(jnp.sum(outcomes, axis=-1))
        return outcomes[best], trials[best]

    return lax.scan(add_center, jnp.full(len(sample), jnp.inf, sample.dtype), numbers)[1]
