"""The derivative of a fitted mixture in the rows and their weights, at EM's fixed point."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxclust.core import implicit, tiling
from jaxclust.core.backend import Backend
from jaxclust.data import tables
from jaxclust.data.standardizer import Standardizer
from jaxclust.mixture import steps
from jaxclust.mixture.covariance import cholesky
from jaxclust.mixture.expectation import Expectation
from jaxclust.mixture.families.base import Family, MStepConfig
from jaxclust.mixture.parameters import Mixture, to_users


class Solution(NamedTuple):
    """A search's winner as a standardised block of one, with all that its next step needs."""

    state: steps.EMState
    config: MStepConfig
    standardizer: Standardizer
    family: Family
    backend: Backend


def _formula(
    inputs: tuple[Array, Array | None], constants: tuple[Solution, Any]
) -> tuple[Mixture, Array]:
    (state, config, standardizer, family, backend), observed = constants
    table, best = tables.for_gradient(*inputs, observed, standardizer, backend), state.mixture
    plan = family.plan(backend, table.values.shape, best.weights.shape, observed is not None)
    em = steps.EM(family.general, config, table.tiles(plan, skips_padding=False))

    # Moves are measured in each parameter's own uncertainty, and unused slots have none.
    used = best.weights > 0
    root = jnp.sqrt(jnp.where(used, best.weights, 1))
    spread = jnp.sqrt(best.variances)
    reach = spread / root[..., None]
    units = Mixture(root, reach, best.storage.outer(reach, spread))

    def moved(move: Mixture) -> Mixture:
        shift = tiling.choose(
            used, jax.tree.map(jnp.multiply, move, units), jax.tree.map(jnp.zeros_like, move)
        )
        return jax.tree.map(jnp.add, best, shift).symmetrised()

    def e_step(move: Mixture) -> Expectation:
        return em.e_step(cholesky.prepare(moved(move)), state.model, exact=True)

    def step(move: Mixture) -> Mixture:
        found = state._replace(statistics=e_step(move).statistics)
        after = steps.m_step(family, config, found, is_differentiable=True).components.mixture
        return jax.tree.map(lambda a, b, unit: (a - b) / unit, after, best, units)

    move = implicit.fixed_point(step, jax.tree.map(jnp.zeros_like, best))
    log_likelihood = e_step(move).log_likelihood[0] - standardizer.log_volume(table.observed_shares)
    return to_users(tiling.take(moved(move), 0), standardizer), log_likelihood


def attach(fit: Any, solution: Solution, X: Array, weights: Any, observed: Any) -> Any:
    """Give a result's ``mixture`` and ``log_likelihood`` their derivatives."""
    mixture, log_likelihood = implicit.with_jvp(
        _formula, (fit.mixture, fit.log_likelihood), (X, weights), (solution, observed)
    )
    return fit._replace(mixture=mixture, log_likelihood=log_likelihood)
