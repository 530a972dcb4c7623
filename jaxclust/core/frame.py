"""Moving a weighted table to the origin and to unit size, where float32 is at its best."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxclust.core.sampling import spread_rows

_MEDIAN_ROWS = 63


class Table(NamedTuple):
    """Standardised rows: the user's are ``values * scale + origin``.

    Attributes:
        values: Zero wherever the weight is zero.
        weights: Divided by the largest, so that sums neither overflow nor vanish.
        origin: A median, which a far outlier cannot drag away from the other rows.
        scale: Each column's mean distance from the origin, or all columns' if they share one.
        total_weight: The sum of the weights as they were given.
    """

    values: Float[Array, "rows columns"]
    weights: Float[Array, " rows"]
    origin: Float[Array, " columns"]
    scale: Float[Array, " columns"]
    total_weight: Float[Array, ""]

    @property
    def log_volume(self) -> Array:
        """What a log-density loses on the way back to the user's units."""
        return jnp.sum(jnp.log(self.scale))

    @property
    def n_rows(self) -> Array:
        """The sum of the weights, or the number of rows that have any if that is more."""
        return jnp.maximum(self.total_weight, jnp.sum(self.weights > 0, dtype=self.values.dtype))


def median(X: Array, weights: Array | None) -> Float[Array, " columns"]:
    """The median of a few well-spread rows. It is always one of its column's values."""
    if weights is None:
        typical = X[:: -(-len(X) // _MEDIAN_ROWS)]
    else:
        typical = X[spread_rows(weights, jnp.full(_MEDIAN_ROWS, 0.5, X.dtype))]
    return jnp.sort(typical, axis=0, stable=False)[len(typical) // 2]


def standardise(X: Array, weights: Array | None, *, one_scale: bool = False) -> Table:
    """Centre and scale ``X``: by column, or with ``one_scale`` so that shapes are kept."""
    origin = median(X, weights)
    weights = jnp.ones(len(X), X.dtype) if weights is None else weights
    total_weight = jnp.sum(weights)
    weights = weights / jnp.max(weights)
    centred = jnp.where(weights[:, None] > 0, X - origin[None], 0)
    scale = jnp.sum(weights[:, None] * jnp.abs(centred), axis=0) / jnp.sum(weights)
    common = jnp.where(jnp.max(scale) > 0, jnp.mean(scale), 1)
    scale = jnp.where((scale > 0) & (not one_scale), scale, common)
    return Table(centred / scale[None], weights, origin, scale, total_weight)
