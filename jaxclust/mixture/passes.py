"""EM in pieces, for rows that come a chunk at a time: sums that add up, and the step from them."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxclust.core import tiling
from jaxclust.core.programs import compiled
from jaxclust.mixture import constraint, expectation, maximisation, models
from jaxclust.mixture.factor import Factored, least_ridge
from jaxclust.mixture.maximisation import Maximum
from jaxclust.mixture.parameters import Mixture, outer, weigh, widen
from jaxclust.mixture.rule import Rule
from jaxclust.mixture.shares import swap, to_moments


class Sums(NamedTuple):
    """Weighted sums over rows, for a block of one mixture.

    Attributes:
        counts: Of each component's shares,
        firsts: of their products with the deviations from its mean,
        seconds: and with those deviations' squares.
        log_likelihood: Of the rows' log-densities.
        uncertainty: As in ``Expectation``,
        penalty: and so is this.
        observed: Of each column's cells that are not missing.
    """

    counts: Float[Array, "1 k"]
    firsts: Float[Array, "1 k d"]
    seconds: Array
    log_likelihood: Float[Array, " 1"]
    uncertainty: Float[Array, " 1"]
    penalty: Float[Array, " 1"]
    observed: Float[Array, " d"]


def sums(
    parameters: tuple[Factored, Array | None],
    X: Array,
    weights: Array,
    observed: Array | None,
    exact: bool,
    is_tied: bool,
) -> Sums:
    """The E-step on one chunk, for a mixture and a ``rounding``, as in ``expectation.expect``."""
    factored, rounding = parameters
    mixture, total = factored.mixture, jnp.sum(weights)
    plan = expectation.plan(
        X.shape, mixture.weights.shape, mixture.is_diagonal, observed is not None
    )
    arrays = (X, weights) if observed is None else (X, weights, observed)
    rows = tiling.tile(arrays, plan.tile_rows)
    found = expectation.expect(factored, rows, exact, is_tied, True, rounding)
    counts, shifts = total * found.moments.weights, found.moments.means - mixture.means
    squares = found.moments.covariances + outer(shifts, shifts, mixture.is_diagonal)
    result = Sums(
        counts,
        weigh(counts, shifts),
        weigh(counts, squares),
        total * found.log_likelihood,
        total * found.uncertainty,
        total * found.penalty,
        jnp.full(X.shape[1], total)
        if observed is None
        else weigh(weights, observed.astype(X.dtype)).sum(0),
    )
    return jax.tree.map(lambda a: jnp.where(total > 0, a, 0), result)


@compiled("names")
def follow(rule: Rule, last: Maximum, found: Sums, names: Sequence[str]) -> Maximum:
    """The M-step from the sums about ``last``."""
    moments = to_moments(*swap((*found[:3], last.factored.mixture.means)))
    return rule.follow(names, last, moments)


@compiled("names")
def take_up(mixture: Mixture, scale: Array, names: Sequence[str]) -> Maximum:
    """A standardised mixture, as if an M-step had just made it."""
    block, axes = tiling.take(mixture, None), None
    if models.any_turns(names):
        units = scale / jnp.max(scale)
        axes = jnp.linalg.eigh(constraint.pooled(block) * outer(units, units, False)[None, None])[1]
    return Maximum(maximisation.prepare(block), axes, jnp.zeros(1, jnp.int32))


@compiled()
def sums_behind(mixture: Mixture) -> tuple[Array, Array]:
    """The counts and second moments that an M-step made a mixture from, less its own ridge."""
    return mixture.weights, weigh(
        mixture.weights, widen(mixture, -least_ridge(mixture)).covariances
    )
