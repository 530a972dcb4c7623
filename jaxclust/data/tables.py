"""A standardised table, as a search takes it."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxclust.core import tiling
from jaxclust.core.arrays import namespace
from jaxclust.core.backend import Backend
from jaxclust.data.standardizer import Standardizer, centre_and_spread

_FAR = 1e8


class Tile(NamedTuple):
    """Some rows, on the last axis. The weights may have one row for each candidate."""

    values: Float[Array, "d rows"]
    weights: Any
    observed: Bool[Array, "d rows"] | None = None


class Table(NamedTuple):
    """Standardised rows.

    Attributes:
        values: Zero wherever the weight is zero, and in missing cells.
        weights: Divided by the largest, so that sums neither overflow nor vanish.
        observed: False in each missing cell, or None if the table is complete.
        observed_shares: The share of the weight that has a value in each column.
        total_weight: The sum of the weights as they were given.
        n_used: The rows up to the last that has weight, or None if no weights were given.
        units: Each column's unit in the user's data, relative to the largest.
        one: What 1 in the user's units has become in each column.
        backend: The device.
    """

    values: Float[Array, "rows d"]
    weights: Float[Array, " rows"]
    observed: Bool[Array, "rows d"] | None
    observed_shares: Float[Array, " d"]
    total_weight: Float[Array, ""]
    n_used: Int[Array, ""] | None
    units: Float[Array, " d"]
    one: Float[Array, " d"]
    backend: Backend

    @classmethod
    def of(
        cls, values: Any, weights: Any, observed: Any, standardizer: Standardizer, backend: Backend
    ) -> "Table":
        """From standardised values, and weights as the user gave them."""
        n_used = None if weights is None else tiling.n_used(weights)
        weights = jnp.ones_like(values[:, 0]) if weights is None else weights
        xp, dtype, total = namespace(weights), values.dtype, weights.sum()
        # A result does not depend on the weights' unit, and neither does its gradient.
        weights = weights / (weights.max() if xp is np else lax.stop_gradient(weights.max()))
        shares = xp.ones(values.shape[1], dtype)
        if observed is not None:
            gaps = namespace(observed, weights).where(observed, 0, weights[:, None])
            shares = (1 - gaps.sum(0, dtype=float).astype(dtype) / weights.sum()).clip(0)
        sizes = (standardizer.units, (1 / standardizer.scale).clip(1e-30, 1e30))
        units, one = (size.astype(dtype) for size in sizes)
        return cls(values, weights, observed, shares, total, n_used, units, one, backend)

    @property
    def n_rows(self) -> Any:
        """The sum of the weights, or the number of rows that have any if that is more."""
        n_present = (self.weights > 0).sum(dtype=np.int32).astype(self.values.dtype)
        return namespace(self.total_weight, n_present).maximum(self.total_weight, n_present)

    def tiles(self, plan: tiling.Plan, skips_padding: bool = True) -> tiling.Tiles:
        """The rows as tiles. A pass that ``skips_padding`` has no reverse-mode gradient."""
        rows = Tile(self.values, self.weights, self.observed)
        return tiling.tile(rows, plan, self.n_used if skips_padding else None)


def standardise(
    X: Array,
    weights: Array | None,
    observed: Array | None,
    one_scale: bool,
    backend: Backend,
    given: Standardizer | None = None,
) -> tuple[Table, Standardizer]:
    """Centre and scale ``X`` inside a program: by column, or with ``one_scale`` to keep shapes."""
    standardizer = given or Standardizer.of(*centre_and_spread(X, weights, observed), one_scale)
    values = standardizer.transform(X)
    values = values if weights is None else tiling.choose(weights > 0, values, 0)
    values = values if observed is None else jnp.where(observed, values, 0)
    return Table.of(values, weights, observed, standardizer, backend), standardizer


def for_gradient(
    X: Array,
    weights: Array | None,
    observed: Array | None,
    standardizer: Standardizer,
    backend: Backend,
) -> Table:
    """``X`` in given units. Rows of weight 0 keep usable values, for their weights' gradients."""
    values = standardizer.transform(X)
    is_kept = True if weights is None else (weights[:, None] > 0) | (jnp.abs(values) < _FAR)
    values = jnp.where(is_kept if observed is None else is_kept & observed, values, 0)
    return Table.of(values, weights, observed, standardizer, backend)
