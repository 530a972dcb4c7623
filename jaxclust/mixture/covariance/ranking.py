"""Comparing the starts of a fit with a given k, whose plain likelihoods can mislead.

A start can gain any amount from a spike on a few rows or on a column's grid, and in many columns
it gains by overfitting its smaller components. Its merit is its likelihood without those gains.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import entr
from jaxtyping import Bool, Float

from jaxclust.core.arrays import weigh
from jaxclust.core.tiling import choose
from jaxclust.data.limits import Limits
from jaxclust.mixture import tuning
from jaxclust.mixture.covariance.cholesky import factor_above, least_variance
from jaxclust.mixture.covariance.models import VARIABLE, Model, has_too_few_rows, rows_needed
from jaxclust.mixture.parameters import (
    Components,
    Mixture,
    Statistics,
    blank_unused,
    merged,
    pooled,
    widen,
)


def is_too_wide(model: Model, limits: Limits, k: int) -> Bool[Array, ""]:
    """Whether the rows are too few for the covariances, so that no likelihood can rank starts."""
    needed = rows_needed(model, len(limits.grid))
    is_own = VARIABLE in (model.shape, model.orientation)
    return limits.support < (k * needed if is_own else k + needed)


def _optimism(n_rows: Array, n_columns: int) -> Array:
    """What fitting a mean and a covariance matrix to Gaussian rows adds to their mean likelihood.

    This is from the expected log-determinant of a Wishart matrix, with ``ψ(x) ≈ ln(x - 1/2)``.
    """
    lost = jnp.arange(2, n_columns + 2, dtype=n_rows.dtype)[None, None]
    return -jnp.sum(jnp.log1p(-lost / jnp.maximum(n_rows, n_columns + 2)[..., None]), axis=-1) / 2


def chance(limits: Limits) -> Float[Array, ""]:
    """How far starts may differ by chance, in a row's mean: BIC's price of a mean and a weight."""
    return (len(limits.grid) + 1) / 2 * jnp.log(limits.n_rows) / limits.n_rows


def head_starts(
    statistics: Statistics, model: Model, limits: Limits, units: Array
) -> Float[Array, " starts"]:
    """What each start's merit is raised by. Minus infinity leaves it out.

    The start with the least k-means inertia is the one to beat. The smaller its clusters are for
    their columns, the more a rival can gain by overfitting, and the more it has to win by.
    """
    weights, d = statistics.weights, len(limits.grid)
    spreads = jnp.sum(statistics.variances * units[None, None] ** 2, axis=-1)
    inertias = jnp.sum(weights * spreads, axis=-1)
    is_least = inertias - inertias.min() <= tuning.SAME_SCORE * abs(inertias)
    is_tightest = jnp.arange(len(weights)) == jnp.argmax(is_least)
    # With many rows, a component overfits by half its parameters, which is alike in all starts.
    sizes = jnp.maximum(weights * limits.support, 2 * d + 1)
    excess = jnp.sum(sizes * _optimism(sizes, d) - d * (d + 3) / 4, axis=1) / limits.support
    lead = 2 * excess if model.orientation == VARIABLE else 0
    return jnp.where(
        is_tightest, lead, jnp.where(is_too_wide(model, limits, weights.shape[1]), -jnp.inf, 0)
    )


def _trusted(own: Mixture, too_few: Array, limits: Limits) -> tuple[Array, Array]:
    """``ln det Σ + tr(Σ⁻¹ S)`` of each component with scatter S, and of one Gaussian for all rows.

    Σ is S plus one row's worth of the pooled covariance, or the pooled one for too few rows.
    """
    weights, d = own.weights, len(limits.grid)
    # A far outlier's variance is all rounding, so only components that have rows enough are pooled.
    counted = jnp.where(too_few & ~jnp.all(too_few | (weights == 0), 1, keepdims=True), 0, weights)
    shared = pooled(own._replace(weights=counted / jnp.sum(counted, axis=1, keepdims=True)))
    prior = weigh(1 / jnp.maximum(weights * limits.support, 1), shared)
    covariances = choose(too_few, shared, own.covariances + prior)
    both = (blank_unused(own._replace(covariances=covariances)), merged(own))
    trusted = jax.tree.map(lambda *parts: jnp.concatenate(parts, axis=1), *both)
    factors = factor_above(trusted, least_variance(trusted))
    precisions = own.storage.gram(factors.precision_cholesky[:, :-1])
    terms = precisions * choose(too_few, own.covariances, prior)
    traces = jnp.sum(terms.reshape(*weights.shape, -1), axis=-1)
    each, of_all = jnp.split(factors.log_determinants, [weights.shape[1]], axis=1)
    return each + jnp.where(too_few, traces, d - traces), of_all + d


def _tie_bonus(
    mixture: Mixture, uncertainty: Array, limits: Limits, added: Array, gains: Array
) -> Array:
    """Spread over its step, a yes/no column gives no reason to split the rows.

    A start that gives each component one value of a column should still beat those that gain only
    by chance. ``gains`` are the components' mean log-densities, less that of one Gaussian.
    """
    d = len(limits.grid)
    is_single = (mixture.variances <= 2 * added) | (mixture.weights == 0)[..., None]
    varies = merged(mixture).variances > 4 * jnp.max(added, axis=1, keepdims=True)
    parts_a_column = jnp.any(jnp.all(is_single & varies, axis=1), axis=-1)
    # The entropy of the responsibilities is about twice their uncertainty.
    gain = jnp.sum(mixture.weights * gains - entr(mixture.weights), 1) + 2 * uncertainty
    worth = tuning.TIE_CHANCES * chance(limits) * min(tuning.MOST_TIE_COLUMNS / (d + 1), 1)
    return jnp.where(parts_a_column, jnp.maximum(worth - gain, 0), 0)


def overstatement(
    components: Components, uncertainty: Array, model: Model, limits: Limits, added: Array
) -> Float[Array, " block"]:
    """What a block's mean log-likelihoods lose with the covariances that the rows can vouch for.

    The responsibilities stay as they are, and each value is spread over its recording step.
    ``added`` is the ridge in each variance.
    """
    weights, d = components.mixture.weights, len(limits.grid)
    too_few = has_too_few_rows(model, limits, weights) & (weights > 0)
    # A component's mean log-density is -(ln det Σ + tr(Σ⁻¹ S) + d ln 2π) / 2.
    plain = (
        components.log_determinants + d - jnp.sum(components.precision_diagonals * added, axis=-1)
    )
    trusted, of_all = _trusted(
        widen(components.mixture, limits.rounding[None, None]), too_few, limits
    )
    overfit = _optimism(jnp.where(too_few, 1, weights) * limits.support, d)
    overfit = choose(model.orientation == VARIABLE, overfit, 0.0)
    loss = jnp.sum(weights * ((trusted - plain) / 2 + overfit), axis=1)
    loss += chance(limits) * jnp.sum(too_few, axis=1, dtype=loss.dtype)
    return loss - _tie_bonus(components.mixture, uncertainty, limits, added, (of_all - trusted) / 2)
