"""The default algorithm, in which children start from their parents' fitted statistics."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxclust.core import genetic, tiling
from jaxclust.core.sampling import Draws, uniform
from jaxclust.gakrem import evolution, moves, tuning
from jaxclust.gakrem.problem import (
    BREEDING,
    SEEDING,
    Algorithm,
    GakremConfig,
    Member,
    Problem,
    Settings,
    State,
)
from jaxclust.kmeans import seeding
from jaxclust.mixture import starts, steps
from jaxclust.mixture.parameters import Statistics
from jaxclust.mixture.steps import EMState

_LANDMARKS = ("full", "VVV", "tied", "EEE", "diag", "VVI")


def _reviews(config: GakremConfig) -> bool:
    """Whether models are too many to meet by chance, so that leaders try each in turn."""
    return tuning.FEW_MODELS < len(config.family.names) <= config.population_size // 2


def _seeded_models(config: GakremConfig) -> list[int]:
    """The models of fresh starts. Among many, a review brings in the others."""
    names = config.family.names
    landmarks = [i for i, name in enumerate(names) if name in _LANDMARKS and _reviews(config)]
    return landmarks or list(range(len(names)))


def _review(children: EMState, state: State, config: GakremConfig) -> EMState:
    """Put in the first children's places one member under every model.

    It is the leader or, while nothing improves, the best with ever fewer or more components.
    """
    (members, costs, _), _, stalled = state.evolution
    sizes = members.em.mixture.n_components
    wanted = sizes[0] + (stalled + 1) // 2 * (1 - 2 * (stalled % 2))
    fits = (sizes == wanted) & jnp.isfinite(costs)
    model = jnp.arange(config.population_size, dtype=jnp.int32)
    statistics = tiling.take(members.em.statistics, jnp.full_like(model, jnp.argmax(fits)))
    takes_part = jnp.any(fits) & (state.phase == BREEDING) & (model < len(config.family.names))
    return tiling.choose(takes_part, steps.init(statistics, config.family, model), children)


def vary(
    key: Array, state: State, problem: Problem, settings: Settings, config: GakremConfig
) -> Member:
    """Fresh k-means++ starts at first, and then children by ``moves.breed``."""
    k, size, family = config.n_slots, config.population_size, config.family
    n_trials = seeding.n_trials(k)
    _, d = problem.sample.shape
    population = state.evolution.population
    numbers = uniform(key, (size, max(k * n_trials, 2 + moves.n_draws(k, d))), problem.sample.dtype)

    def parents(which: int) -> EMState:
        return genetic.pick_parents(population, numbers[:, which], tuning.PRESSURE).em

    def seed() -> tuple[Statistics, Array]:
        models = _seeded_models(config)
        used, model, view = evolution.spread_starts(state, problem, settings, config, models)
        draws = numbers[:, : k * n_trials].reshape(size, k, n_trials)
        where = (problem.sample, problem.views[view], used, draws)
        return starts.plus_plus(*where, family, problem.rows.backend), model

    def breed_one(own: Array, row: Array, mother: EMState, father: EMState) -> Any:
        return moves.breed(own, Draws(row), mother, father, problem, settings, config)

    def breed() -> tuple[Statistics, Array]:
        keys = jax.random.split(key, size)
        return jax.vmap(breed_one)(keys, numbers[:, 2:], parents(0), parents(1))

    statistics, model = lax.cond(state.phase == SEEDING, seed, breed)
    children = steps.init(statistics, family, model)
    if children.axes is not None:
        inherits = (parents(0).model == model) & (state.phase != SEEDING)
        children = children._replace(axes=tiling.choose(inherits, parents(0).axes, children.axes))
    return Member(_review(children, state, config) if _reviews(config) else children)


def rank(real: Array, hoped: Array, earlier: Array, is_final: Array) -> tuple[Array, Array]:
    """Candidates are ranked by what they have reached."""
    return real, hoped


def contends(real: Array, hoped: Array, bar: Array, is_final: Array) -> Array:
    """Whoever is foreseen to take the lead goes on, and at the end the best few do."""
    is_finalist = is_final & (jnp.sum(real[None] < real[:, None], axis=1) < tuning.N_FINALISTS)
    return is_finalist | (hoped <= jnp.minimum(bar, jnp.min(real)))


def niches(members: Member, config: GakremConfig) -> Array:
    """Survivors differ in their model or their k."""
    return config.cells(members.em)


def patience(k: Array, config: GakremConfig) -> Array:
    """It grows with the leader's k."""
    more = tuning.REVIEW_PATIENCE * _reviews(config) + k // tuning.COMPONENTS_PER_PATIENCE
    return tuning.PATIENCE + more


ALGORITHM = Algorithm(vary, rank, contends, niches, patience, tuning.N_FINALISTS, has_genes=False)
