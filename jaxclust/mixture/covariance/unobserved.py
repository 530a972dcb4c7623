"""Columns that a component's rows hardly ever have, so that EM cannot estimate them.

Left alone, such a mean and variance stay where the start put them, or shrink onto one stray value.
They take the column's overall mean and variance instead.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from jaxclust.core.arrays import product, ratio
from jaxclust.mixture.parameters import Statistics, widen


class Coverage(NamedTuple):
    """Sums over the rows, for a block.

    Attributes:
        n_observed: How many of each component's rows have each column, whatever their weights.
        n_rows: How many rows each component has.
        powers: The weighted sums of each column's observed values to the powers 0, 1 and 2.
    """

    n_observed: Float[Array, "block k d"]
    n_rows: Float[Array, "block k 1"]
    powers: Float[Array, "3 block d"]

    @property
    def is_unobserved(self) -> Any:
        """Where a component has under two values, and the rest of its cells are missing."""
        return (self.n_observed < 1.5) & (self.n_rows - self.n_observed > 0.5 + self.n_observed)


def cover(
    responsibilities: Float[Array, "k block rows"],
    x: Float[Array, "d rows"],
    weights: Array,
    observed: Bool[Array, "d rows"],
) -> Coverage:
    """The coverage of one tile, from its weighted responsibilities."""
    weights = jnp.broadcast_to(weights, responsibilities.shape[1:])
    unweighted, present = ratio(responsibilities, weights[None]), observed.astype(x.dtype)
    return Coverage(
        product("kbt,dt->bkd", unweighted, present),
        jnp.sum(unweighted, axis=-1).T[..., None],
        product("bt,pdt->pbd", weights, jnp.stack([present, present * x, present * x**2])),
    )


def fill(statistics: Statistics, coverage: Coverage | None, has_own_shape: Array) -> Statistics:
    """Replace what a block's components did not observe. A shape that they share stays."""
    if coverage is None:
        return statistics
    total, first, second = coverage.powers[:, :, None]
    mean, flags = ratio(first, total), coverage.is_unobserved
    statistics = statistics._replace(means=jnp.where(flags, mean, statistics.means))
    flags &= has_own_shape[:, None, None]
    kept = statistics.storage.outer(~flags, ~flags)
    statistics = statistics._replace(covariances=jnp.where(kept, statistics.covariances, 0))
    return widen(statistics, jnp.where(flags, jnp.maximum(ratio(second, total) - mean**2, 0), 0))
