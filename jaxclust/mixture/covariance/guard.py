"""The M-step of a search that compares different k, which keeps components from collapsing.

A component on a few rows, or on tied values, can raise the likelihood without bound. So a recorded
value stands for the interval that rounds to it, and EM maximises the expected log-density over that
interval. This adds ``step² / 12`` to each variance, and no spike gains from a column's grid.

Two kinds of spike remain, and both fall back on the pooled variance: one on too few rows for a
covariance, and one on a few ties that the grid is too fine to explain, such as copies of a row. A
real cluster settles with that variance. A spike does not: it widens, takes in other rows and
shrinks again, and that repeated collapse is what rules a candidate out.
"""

import jax.numpy as jnp
from jax import Array

from jaxclust.core.tiling import choose
from jaxclust.data.limits import Limits
from jaxclust.mixture import tuning
from jaxclust.mixture.covariance.cholesky import Column, factor, rounding_noise
from jaxclust.mixture.covariance.constraint import fit_model
from jaxclust.mixture.covariance.models import IDENTITY, VARIABLE, Model, has_too_few_rows
from jaxclust.mixture.parameters import Components, Moments, Statistics, blank_unused, pooled, widen


def m_step(
    statistics: Statistics,
    model: Model,
    limits: Limits,
    units: Array,
    axes: Array | None,
    n_sweeps: int | None,
) -> tuple[Components, Array | None, Array]:
    """A block's components, their axes, and how many of them fell back on a pooled variance."""
    weights, eps = statistics.weights, jnp.finfo(statistics.means.dtype).eps
    grid, rounding = limits.grid[None, None], limits.rounding[None, None]
    too_few = has_too_few_rows(model, limits, weights)
    statistics = statistics._replace(
        covariances=choose(too_few, pooled(statistics), statistics.covariances)
    )
    statistics = blank_unused(widen(statistics, rounding))

    def round_up(variances: Array) -> Array:
        """A sphere stays round, so all its columns take the strictest limit."""
        squared_units = units[None, None] ** 2
        strictest = jnp.max(variances * squared_units, axis=-1, keepdims=True) / squared_units
        return jnp.where((model.shape == IDENTITY)[:, None, None], strictest, variances)

    def tied_below(mixture: Moments) -> Array:
        return round_up(
            jnp.maximum(rounding + tuning.TIED_VARIANCE * grid, rounding_noise(mixture))
        )

    is_many = (
        (weights >= tuning.POINT_MASS_SHARE)
        & (weights * limits.support >= tuning.POINT_MASS_ROWS)
        & ~too_few
    )
    is_point_mass = is_many[..., None] & (statistics.variances <= tied_below(statistics))
    coarse_below = jnp.where(is_point_mass, jnp.inf, round_up(tuning.COARSE_VARIANCE * grid))

    def fall_back(found: Array, tied: Array, coarse: Array) -> Array:
        shared = jnp.sum(weights[..., None] * found, axis=1, keepdims=True)
        return jnp.where((found <= tied) & (shared > coarse), shared, found)

    # A model of equal volumes would make up for a tied column by stretching the other ones.
    added = (
        fall_back(statistics.variances, tied_below(statistics), coarse_below) - statistics.variances
    )
    added = choose(model.shape == VARIABLE, jnp.maximum(added, 0), 0.0)
    mixture, axes = fit_model(widen(statistics, added), model, units, axes, n_sweeps)
    mixture = blank_unused(mixture)

    noise = rounding_noise(mixture)
    redundant = jnp.where((model.orientation == IDENTITY)[:, None], 0, limits.redundant[None])
    least = eps**2 * jnp.where(grid == 0, 1, eps)
    floor = round_up(jnp.maximum(redundant[:, None], jnp.maximum(noise, least)))
    ties = (tied_below(mixture), coarse_below)

    def repair(found: Array, column: Column) -> Array:
        return jnp.maximum(fall_back(found, *map(column, ties)), column(floor))

    components, found = factor(mixture, repair)
    is_tied = (fall_back(found, *ties) > jnp.maximum(found, floor)) | (added > floor)
    is_pooled = (too_few | jnp.any(is_tied, axis=-1)) & (weights > 0)
    return components, axes, jnp.sum(is_pooled, axis=-1, dtype=jnp.int32)
