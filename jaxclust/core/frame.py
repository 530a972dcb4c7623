"""Moving a weighted table to the origin and to unit size, where float32 is at its best."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from jaxclust.core.arrays import ratio
from jaxclust.core.sampling import spread_rows

_MEDIAN_ROWS = 63
_FAR = 1e8
# A cell counts as at most this many median distances from the origin.
_OUTLYING = 1000


class Table(NamedTuple):
    """Standardised rows: the user's are ``values * scale + origin``.

    Attributes:
        values: Zero wherever the weight is zero, and in missing cells.
        weights: Divided by the largest, so that sums neither overflow nor vanish.
        origin: A median, which a far outlier cannot drag away from the other rows.
        scale: Each column's mean distance from the origin, or all columns' if they share one.
        total_weight: The sum of the weights as they were given.
        observed: False in each missing cell, or None if the table is complete.
        is_unweighted: Whether the weights are known to be all ones, even while tracing.
    """

    values: Float[Array, "rows columns"]
    weights: Float[Array, " rows"]
    origin: Float[Array, " columns"]
    scale: Float[Array, " columns"]
    total_weight: Float[Array, ""]
    observed: Bool[Array, "rows columns"] | None
    is_unweighted: bool = False

    @property
    def rows(self) -> tuple[Array, ...]:
        """What a tile holds: values, weights and, with missing cells, the mask."""
        mask = () if self.observed is None else (self.observed,)
        return (self.values, self.weights, *mask)

    @property
    def observed_shares(self) -> Float[Array, " columns"]:
        """The share of the weight that has a value in each column."""
        if self.observed is None:
            return jnp.ones_like(self.scale)
        amounts = jnp.where(self.observed, self.weights[:, None], 0)
        return jnp.minimum(jnp.sum(amounts, axis=0) / jnp.sum(self.weights), 1)

    def log_volume_of(self, weights: Float[Array, "batch rows"]) -> Float[Array, " batch"]:
        """What mean log-densities under these weights lose on the way back to the user's units."""
        if self.observed is None:
            return jnp.broadcast_to(jnp.sum(jnp.log(self.scale)), len(weights))
        volumes = jnp.sum(jnp.where(self.observed, jnp.log(self.scale)[None], 0), axis=1)
        return ratio(jnp.sum(weights * volumes[None], axis=1), jnp.sum(weights, axis=1))

    @property
    def log_volume(self) -> Array:
        """The same, under the table's own weights."""
        return self.log_volume_of(self.weights[None])[0]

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
    # Counting the smaller values is several times faster than XLA's sort.
    n_below = jnp.sum(typical[:, None] < typical[None], axis=0, dtype=jnp.int32)
    return jnp.max(jnp.where(n_below <= len(typical) // 2, typical, -jnp.inf), axis=0)


def standardise(
    X: Array, weights: Array | None, observed: Array | None = None, *, one_scale: bool = False
) -> Table:
    """Centre and scale ``X``: by column, or with ``one_scale`` so that shapes are kept."""
    given, weights = weights, jnp.ones(len(X), X.dtype) if weights is None else weights
    total_weight = jnp.sum(weights)
    weights = weights / jnp.max(weights)
    amounts = weights[:, None] if observed is None else jnp.where(observed, weights[:, None], 0)

    def middle(cells: Array) -> Array:
        if observed is None:
            return median(cells, given)
        return jax.vmap(median, 1)(jnp.where(observed, cells, 0)[..., None], amounts)[:, 0]

    origin = middle(X)
    centred = jnp.where(amounts > 0, X - origin[None], 0)
    usual = middle(jnp.abs(centred))
    distances = jnp.minimum(
        jnp.abs(centred), jnp.where(usual > 0, _OUTLYING * usual, jnp.inf)[None]
    )
    scale = ratio(jnp.sum(amounts * distances, axis=0), jnp.sum(amounts, axis=0))
    common = jnp.where(jnp.max(scale) > 0, jnp.mean(scale), 1)
    scale = jnp.where((scale > 0) & (not one_scale), scale, common)
    values = centred / scale[None]
    return Table(values, weights, origin, scale, total_weight, observed, given is None)


def in_frame(
    X: Array, weights: Array | None, observed: Array | None, origin: Array, scale: Array
) -> Table:
    """``X`` in a given frame. Rows of weight 0 keep usable values, for their weights' gradients."""
    weights = jnp.ones(len(X), X.dtype) if weights is None else weights
    values = (X - origin[None]) / scale[None]
    is_kept = (weights[:, None] > 0) | (jnp.abs(values) < _FAR)
    values = jnp.where(is_kept if observed is None else is_kept & observed, values, 0)
    largest = jax.lax.stop_gradient(jnp.max(weights))
    return Table(values, weights / largest, origin, scale, jnp.sum(weights), observed)
