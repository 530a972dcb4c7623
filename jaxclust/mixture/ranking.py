"""Comparing the starts of a fit with a given k, whose plain likelihoods can mislead.

A start can gain any amount from a spike on a few rows or on a column's grid, and in many columns
it gains by overfitting its smaller components. Its merit is its likelihood without those gains.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import entr
from jaxtyping import Bool, Float

from jaxclust.core.arrays import gram
from jaxclust.core.tiling import choose, take
from jaxclust.mixture.constraint import pooled
from jaxclust.mixture.factor import factor_above, least_variance
from jaxclust.mixture.limits import Limits, has_too_few_rows, rows_needed
from jaxclust.mixture.models import VARIABLE, Model
from jaxclust.mixture.parameters import Mixture, blank_unused, outer, weigh, widen
from jaxclust.mixture.trial import Trial

# What a start that parts a yes/no column is worth, in units of `chance`. With less it loses to
# splits of noise, and with more, or if it grew with the columns for ever, it beats real clusters.
_TIE_CHANCES, _MOST_TIE_COLUMNS = 1.5, 16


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
    moments: Mixture, model: Model, limits: Limits, is_too_wide: Array | bool
) -> Float[Array, " starts"]:
    """What each start's merit is raised by. Minus infinity leaves it out.

    The start with the least k-means inertia is the one to beat. The smaller its clusters are for
    their columns, the more a rival can gain by overfitting, and the more it has to win by.
    """
    weights, d = moments.weights, len(limits.grid)
    spreads = jnp.sum(moments.variances * limits.units[None, None] ** 2, axis=-1)
    is_tightest = jnp.arange(len(weights)) == jnp.argmin(jnp.sum(weights * spreads, axis=-1))
    # With many rows, a component overfits by half its parameters, which is alike in all starts.
    sizes = jnp.maximum(weights * limits.support, 2 * d + 1)
    excess = jnp.sum(sizes * _optimism(sizes, d) - d * (d + 3) / 4, axis=1) / limits.support
    lead = 2 * excess if model.orientation == VARIABLE else 0
    return jnp.where(is_tightest, lead, jnp.where(is_too_wide, -jnp.inf, 0))


def _pooled_over_all(mixture: Mixture) -> Mixture:
    """The one Gaussian that has the moments of each mixture of a block."""
    mean = jnp.sum(weigh(mixture.weights, mixture.means), axis=1, keepdims=True)
    gaps = mixture.means - mean
    scatters = mixture.covariances + outer(gaps, gaps, mixture.is_diagonal)
    covariance = jnp.sum(weigh(mixture.weights, scatters), axis=1, keepdims=True)
    return Mixture(jnp.ones_like(mean[..., 0]), mean, covariance)


def merit(trial: Trial, model: Model, limits: Limits, added: Array) -> Float[Array, " block"]:
    """The mean log-likelihood of a block, with the covariances that the rows can vouch for.

    The responsibilities are held. Each value is spread over its recording step, and each covariance
    gains one row's worth of the pooled one, or is the pooled one if its rows are too few. ``added``
    is the ridge in each variance.
    """
    scored = trial.scored
    weights, d = scored.mixture.weights, len(limits.grid)
    too_few = has_too_few_rows(model, limits, weights, d) & (weights > 0)
    own = widen(scored.mixture, limits.rounding[None, None])
    # A far outlier's variance is all rounding, so only components that have rows enough are pooled.
    lenders = jnp.where(too_few & ~jnp.all(too_few | (weights == 0), 1, keepdims=True), 0, weights)
    shared = pooled(own._replace(weights=lenders / jnp.sum(lenders, axis=1, keepdims=True)))
    prior = weigh(1 / jnp.maximum(weights * limits.support, 1), shared)
    trusted = blank_unused(
        own._replace(covariances=choose(too_few, shared, own.covariances + prior))
    )
    both = jax.tree.map(lambda *parts: jnp.concatenate(parts, 1), trusted, _pooled_over_all(own))
    factored = factor_above(both, least_variance(both))
    of_all, factored = factored.log_determinants[:, -1], take(factored, (slice(None), slice(-1)))

    # A component's mean log-density is -(ln det Σ + tr(Σ⁻¹ S) + d ln 2π) / 2, for a scatter S.
    precisions = factored.whiteners**2 if own.is_diagonal else gram(factored.whiteners)
    terms = precisions * choose(too_few, own.covariances, prior)
    traces = jnp.sum(terms.reshape(*weights.shape, -1), axis=-1)
    fits = factored.log_determinants + jnp.where(too_few, traces, d - traces)
    plain_traces = d - jnp.sum(scored.precision_diagonals * added, axis=-1)
    losses = fits - scored.log_determinants - plain_traces
    overfit = _optimism(jnp.where(too_few, 1, weights) * limits.support, d)
    overfit = choose(model.orientation == VARIABLE, overfit, 0.0)
    loss = jnp.sum(weights * (losses / 2 + overfit), axis=1)
    loss += chance(limits) * jnp.sum(too_few, axis=1, dtype=loss.dtype)

    # Spread over its step, a yes/no column gives no reason to split. A start that gives each
    # component one value of a column still beats those that gain no more than chance does.
    is_single = (scored.mixture.variances <= 2 * added) | (weights == 0)[..., None]
    parts_a_column = jnp.any(jnp.all(is_single, axis=1) & (limits.grid > 0)[None], axis=-1)
    # The entropy of the responsibilities is about twice their uncertainty.
    gain = jnp.sum(weights * (of_all[:, None] + d - fits) / 2 - entr(weights), axis=1)
    allowed = _TIE_CHANCES * chance(limits) * min(_MOST_TIE_COLUMNS / (d + 1), 1)
    shortfall = jnp.maximum(allowed - gain - 2 * trial.uncertainty, 0)
    return trial.log_likelihood - loss + jnp.where(parts_a_column, shortfall, 0)
