"""The derivative of a fitted mixture in the rows and their weights, at EM's fixed point."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxclust.core import frame, implicit, tiling
from jaxclust.mixture import constraint, expectation, maximisation, models, unobserved
from jaxclust.mixture.maximisation import Maximum
from jaxclust.mixture.parameters import Mixture, outer, rescale
from jaxclust.mixture.rule import Rule
from jaxclust.mixture.trial import Trial


class Solution(NamedTuple):
    """A search's winner as a standardised block of one, its M-step, and its table's origin."""

    winner: Maximum
    rule: Rule
    origin: Float[Array, " d"]

    @classmethod
    def of(cls, winner: Trial, rule: Rule, origin: Array) -> "Solution":
        """From the winner's last state."""
        return cls(Maximum(winner.scored, winner.axes, winner.n_borrowing), rule, origin)


def _formula(
    names: Sequence[str], inputs: tuple[Array, Array | None], constants: tuple[Solution, Any]
) -> tuple[Mixture, Array]:
    (winner, rule, origin), observed = constants
    table = frame.in_frame(*inputs, observed, origin, rule.scale)
    best = winner.factored.mixture
    plan = expectation.plan(
        table.values.shape, best.weights.shape, best.is_diagonal, observed is not None
    )
    rows = tiling.tile(table.rows, plan.tile_rows)

    # Moves are measured in each parameter's own uncertainty, and unused slots have none.
    used = best.weights > 0
    root = jnp.sqrt(jnp.where(used, best.weights, 1))
    spread = jnp.sqrt(best.variances)
    reach = spread / root[..., None]
    units = Mixture(root, reach, outer(reach, spread, best.is_diagonal))

    def moved(move: Mixture) -> Mixture:
        shift = tiling.choose(
            used, jax.tree.map(jnp.multiply, move, units), jax.tree.map(jnp.zeros_like, move)
        )
        return jax.tree.map(jnp.add, best, shift).symmetrised()

    def expect(move: Mixture) -> expectation.Expectation:
        factored = maximisation.prepare(moved(move))
        return expectation.expect(factored, rows, exact=True, rounding=rule.rounding)

    def step(move: Mixture) -> Mixture:
        found = expect(move)
        moments = unobserved.fill(
            found.moments, found.coverage, models.look_up(names, rule.model[None])
        )
        after = rule.follow(names, winner, moments, constraint.fixed_sweeps(names))
        return jax.tree.map(lambda a, b, unit: (a - b) / unit, after.factored.mixture, best, units)

    move = implicit.fixed_point(step, jax.tree.map(jnp.zeros_like, best))
    mixture = rescale(tiling.take(moved(move), 0), rule.scale, origin)
    return mixture, expect(move).log_likelihood[0] - table.log_volume


def attach(
    fit: Any,
    solution: Solution,
    names: Sequence[str],
    X: Array,
    weights: Array | None,
    observed: Array | None,
) -> Any:
    """Give a result's ``mixture`` and ``log_likelihood`` their derivatives."""
    mixture, log_likelihood = implicit.standing_for(
        functools.partial(_formula, names),
        (fit.mixture, fit.log_likelihood),
        (X, weights),
        (solution, observed),
    )
    return fit._replace(mixture=mixture, log_likelihood=log_likelihood)
