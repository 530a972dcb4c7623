"""The M-step of a search that compares different k, which keeps components from collapsing.

A component on a few rows, or on tied values, can raise the likelihood without bound. So a recorded
value stands for the interval that rounds to it, and EM maximises the expected log-density over that
interval. This adds ``step² / 12`` to each variance, and no spike gains from a column's grid.

Two kinds of spike remain, and both borrow the pooled variance: one on too few rows for a
covariance, and one on a few ties that the grid is too fine to explain, such as copies of a row. A
real cluster is content with what it borrows. A spike is not: it widens, takes in other rows and
shrinks again, and that relapse is what marks a candidate as collapsed.
"""

import jax.numpy as jnp
from jax import Array

from jaxclust.core.tiling import choose
from jaxclust.mixture.constraint import constrain, pooled
from jaxclust.mixture.factor import Column, factor, rounding_noise
from jaxclust.mixture.limits import Limits, has_too_few_rows
from jaxclust.mixture.maximisation import Maximum
from jaxclust.mixture.models import IDENTITY, VARIABLE, Model
from jaxclust.mixture.parameters import Mixture, blank_unused, widen

# In squared steps. Below this variance, about nine rows in ten have the same value.
_TIED_BELOW = 0.125
# In squared steps. A grid explains ties among rows whose pooled variance is below this.
_COARSE_BELOW = 4
# So many rows with one value in a column are a point mass, such as exact zeros, and no spike.
_MANY_SHARE, _MANY_ROWS = 0.05, 20


def maximise(
    model: Model, limits: Limits, moments: Mixture, axes: Array | None, n_sweeps: int | None = None
) -> Maximum:
    """The guarded M-step for a block. Its E-step takes ``limits.rounding``."""
    weights, eps = moments.weights, jnp.finfo(moments.means.dtype).eps
    grid, rounding = limits.grid[None, None], limits.rounding[None, None]
    too_few = has_too_few_rows(model, limits, weights, moments.means.shape[-1])
    moments = moments._replace(covariances=choose(too_few, pooled(moments), moments.covariances))
    moments = blank_unused(widen(moments, rounding))

    def round_up(variances: Array) -> Array:
        """A sphere stays round, so all its columns take the strictest limit."""
        squared_units = limits.units[None, None] ** 2
        strictest = jnp.max(variances * squared_units, axis=-1, keepdims=True) / squared_units
        return jnp.where((model.shape == IDENTITY)[:, None, None], strictest, variances)

    def tied_below(mixture: Mixture) -> Array:
        return round_up(jnp.maximum(rounding + _TIED_BELOW * grid, rounding_noise(mixture)))

    is_many = (weights >= _MANY_SHARE) & (weights * limits.support >= _MANY_ROWS) & ~too_few
    is_point_mass = is_many[..., None] & (moments.variances <= tied_below(moments))
    coarse_below = jnp.where(is_point_mass, jnp.inf, round_up(_COARSE_BELOW * grid))

    def loans(found: Array, tied: Array, coarse: Array) -> Array:
        shared = jnp.sum(weights[..., None] * found, axis=1, keepdims=True)
        return jnp.where((found <= tied) & (shared > coarse), shared, found)

    # A model of equal volumes would make up for a tied column by stretching the other ones.
    lent = loans(moments.variances, tied_below(moments), coarse_below) - moments.variances
    lent = choose(model.shape == VARIABLE, jnp.maximum(lent, 0), 0.0)
    mixture, axes = constrain(widen(moments, lent), model, limits.units, axes, n_sweeps)
    mixture = blank_unused(mixture)

    noise = rounding_noise(mixture)
    redundant = jnp.where((model.orientation == IDENTITY)[:, None], 0, limits.redundant[None])
    least = eps**2 * jnp.where(grid == 0, 1, eps)
    floor = round_up(jnp.maximum(redundant[:, None], jnp.maximum(noise, least)))
    ties = (tied_below(mixture), coarse_below)

    def repair(found: Array, column: Column) -> Array:
        return jnp.maximum(loans(found, *map(column, ties)), column(floor))

    factored, found = factor(mixture, repair)
    is_tied = (loans(found, *ties) > jnp.maximum(found, floor)) | (lent > floor)
    borrows = (too_few | jnp.any(is_tied, axis=-1)) & (weights > 0)
    return Maximum(factored, axes, jnp.sum(borrows, axis=-1, dtype=jnp.int32))
