"""Phase II: partial EM, where the extrapolation decides who gets more steps."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxclust.core import loops
from jaxclust.core.genetic import Population
from jaxclust.data.limits import Limits
from jaxclust.gakrem import scoring, tuning
from jaxclust.gakrem.problem import GakremConfig, Problem, Settings
from jaxclust.mixture.steps import EM, EMState


class _Progress(NamedTuple):
    """Candidates, their rounds in this generation, and whether the last was in the exact form."""

    em: EMState
    n_rounds: Array
    is_exact: Array


def _is_eligible(some: EMState, limits: Limits, settings: Settings, config: GakremConfig) -> Array:
    """Whether each candidate may win: sound, within range, and supported by the rows."""
    k, d, family = some.mixture.n_components, len(limits.grid), config.family
    needed = tuning.ROWS_PER_COMPONENT * (k - 1) + family.rows_needed(some.model, d)
    is_fallback = (k == settings.min_components) & (some.model == config.simplest_model(d))
    is_supported = needed.astype(limits.n_rows.dtype) <= limits.n_rows
    is_supported &= family.is_plausible(some.mixture, some.model, limits)
    in_range = (k >= settings.min_components) & (k <= settings.max_components)
    return some.is_sound & (some.n_steps > 0) & in_range & (is_supported | is_fallback)


def final_tolerance(limits: Limits) -> Any:
    """The gain in mean log-likelihood for each step, at which a finalist has converged."""
    return tuning.FINAL_GAIN / limits.n_rows


def develop(
    children: Population,
    is_final: Array,
    bar: Array,
    problem: Problem,
    settings: Settings,
    config: GakremConfig,
) -> Population:
    """Give each child a round of EM, and more while it contends with ``bar`` and its siblings.

    In the final generation the children are the population itself, and its best are converged. A
    child whose cost is infinite is out from the start.
    """
    is_alive, limits, algorithm = jnp.isfinite(children.costs), problem.limits, config.algorithm
    em, scorer = EM(config.family, problem.m_config, problem.rows), problem.scorer(config)
    tol = jnp.where(is_final, final_tolerance(limits), tuning.SEARCH_GAIN / limits.n_rows)
    most_rounds = jnp.where(is_final, tuning.FINAL_ROUNDS, tuning.SEARCH_ROUNDS)

    def costs(some: EMState) -> tuple[Array, Array]:
        """The cost that ranks each candidate now, and the one foreseen for it."""
        records = scoring.record(some, limits)
        foreseen = records._replace(log_likelihood=scoring.extrapolate(some))
        real, hoped = algorithm.rank(
            scorer.cost(records), scorer.cost(foreseen), children.costs, is_final
        )
        may_win = is_alive & _is_eligible(some, limits, settings, config) & jnp.isfinite(real)
        return jnp.where(may_win, real, jnp.inf), jnp.where(may_win, jnp.fmin(real, hoped), jnp.inf)

    def has_finished(some: _Progress) -> Array:
        return some.em.has_settled(tol) | (some.n_rounds >= most_rounds)

    def priority(batch: _Progress) -> tuple[Array, Array]:
        (real, hoped), is_running = costs(batch.em), ~has_finished(batch)
        goes_on = algorithm.contends(real, hoped, bar, is_final) & jnp.isfinite(real)
        goes_on &= is_running | (is_final & ~batch.is_exact)
        is_new = is_alive & (batch.em.n_steps == 0)
        order = jnp.where(is_running, jnp.where(is_final, real, hoped), jnp.inf)
        return is_new | goes_on, jnp.where(is_new, -jnp.inf, order)

    def advance(block: _Progress) -> _Progress:
        # Finalists converge in the fast form, and then take a last round in the exact one.
        exact = is_final & has_finished(block)[0]
        is_exact = jnp.full(len(block.n_rounds), exact)
        return _Progress(em.round(block.em, exact), block.n_rounds + 1, is_exact)

    first = _Progress(
        children.members.em, jnp.zeros_like(children.niches), jnp.zeros_like(is_alive)
    )
    last = loops.schedule(first, advance, priority, config.block(problem.rows), settings.max_rounds)
    members = children.members._replace(em=last.em)
    return Population(members, costs(last.em)[0], algorithm.niches(members, config))
