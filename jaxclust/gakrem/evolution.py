"""Phase III: the generations of a search, as ``init`` and ``step``."""

import dataclasses
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxclust.core import genetic, tiling
from jaxclust.core.arrays import blank, namespace
from jaxclust.core.genetic import Population
from jaxclust.core.programs import compiled
from jaxclust.core.sampling import below
from jaxclust.core.status import Status
from jaxclust.data.limits import Limits
from jaxclust.gakrem import evaluation, scoring, tuning
from jaxclust.gakrem.problem import (
    BREEDING,
    DONE,
    FINISHING,
    RESCORING,
    SEEDING,
    GakremConfig,
    Member,
    Problem,
    Settings,
    State,
)
from jaxclust.gakrem.scoring import Record
from jaxclust.mixture import starts, steps
from jaxclust.mixture.parameters import Statistics


def init(n_columns: int, dtype: Any, config: GakremConfig) -> State:
    """The state before the first generation."""
    shape = (config.population_size, config.n_slots)
    means = blank((*shape, n_columns), dtype)
    empty = Statistics(blank(shape, dtype), means, config.family.storage.from_diagonal(means))
    genes = blank(shape, value=-1) if config.algorithm.has_genes else None

    def records(size: int) -> Record:
        kinds = (dtype, dtype, np.int32, np.int32, dtype, np.int32)
        return Record(*(blank(size, kind) for kind in kinds))

    return State(
        genetic.init(Member(steps.init(empty, config.family), genes), dtype),
        blank((), value=SEEDING),
        blank(()),
        records(config.n_slots * len(config.family.names)),
        records(config.max_generations + 1),
    )


def spread_starts(
    state: State, problem: Problem, settings: Settings, config: GakremConfig, models: list[int]
) -> tuple[Array, Array, Array]:
    """Slots in use, model and view for a generation of starts. Together they cover the range."""
    size, d = config.population_size, problem.sample.shape[1]
    index = jnp.arange(size, dtype=jnp.int32) * tuning.N_SEEDINGS + state.n_seedings
    position = index.astype(problem.sample.dtype) / (size * tuning.N_SEEDINGS - 1)
    # Once the range has been widened, only its new part needs starts.
    is_widened = state.evolution.generation > state.n_seedings
    least = jnp.where(is_widened, settings.max_components // 2, 0).clip(settings.min_components)
    k = least + below(position**tuning.SEEDING_POWER, settings.max_components - least + 1)
    models = list(dict.fromkeys([config.simplest_model(d), *models]))
    turn = jnp.arange(size, dtype=jnp.int32) + state.n_seedings * (len(models) // 2)
    model = jnp.array(models, jnp.int32)[turn % len(models)]
    return jnp.arange(config.n_slots)[None] < k[:, None], model, index % starts.N_VIEWS


def _update_table(
    table: Record, children: Population, is_final: Array, problem: Problem, config: GakremConfig
) -> Record:
    """Enter each child that is the best of its model and k."""
    candidates, scorer = children.members.em, problem.scorer(config)
    records = scoring.record(candidates, problem.limits)
    costs = jnp.where(jnp.isfinite(children.costs), scorer.cost(records), jnp.inf)
    here = jnp.arange(len(table.model))[:, None] == config.cells(candidates)[None]
    offers, standing = jnp.where(here, costs[None], jnp.inf), scorer.cost(table)
    # An entry that would outrank the winner can only be of a candidate that went on to collapse.
    stands = (table.n_components > 0) & ~(is_final & (standing < jnp.min(children.costs)))
    table = table._replace(n_components=jnp.where(stands, table.n_components, 0))
    best = tiling.take(records, jnp.argmin(offers, axis=1))
    return tiling.choose(
        jnp.min(offers, axis=1) < jnp.where(stands, standing, jnp.inf), best, table
    )


def leader(state: State) -> steps.EMState:
    """The best member, as a block of one."""
    return tiling.take(state.evolution.population.members.em, slice(1))


def status(winner: steps.EMState, cost: Any, limits: Limits) -> Any:
    """How a search stands, given its leader and the leader's cost."""
    found = winner.status(winner.has_settled(evaluation.final_tolerance(limits)))[0]
    is_lost = (cost == np.inf) & (found != Status.NOT_FINITE.value)
    return namespace(found).where(is_lost, Status.COLLAPSED.value, found)


def step(
    state: State, problem: Problem, settings: Settings, config: GakremConfig, mesh: Any = None
) -> State:
    """Run one generation: starts, children, a look at new rows, or the finalists' convergence.

    Variation is a program of its own, and gets only what it reads. So searches share it whatever
    their criterion, their missing cells and, unless genes are rows, their number of rows.
    """
    rows = problem.rows if config.algorithm.has_genes else tiling.Tiles(None, problem.rows.backend)
    unrecorded = state._replace(table=cast(Record, None), history=cast(Record, None))
    offspring = _vary(
        unrecorded, problem._replace(rows=rows), settings, config.for_variation, mesh=mesh
    )
    unmutated = dataclasses.replace(config, mutation=None)
    return _select(state, offspring, problem, settings, unmutated, mesh=mesh)


@compiled("config")
def _vary(state: State, problem: Problem, settings: Settings, config: GakremConfig) -> Member:
    key = jax.random.fold_in(problem.key, state.evolution.generation)
    return config.algorithm.vary(key, state, problem, settings, config)


@compiled("config")
def _select(
    state: State, offspring: Member, problem: Problem, settings: Settings, config: GakremConfig
) -> State:
    before, is_final, scorer = state.evolution, state.phase == FINISHING, problem.scorer(config)
    population, stays = before.population, is_final | (state.phase == RESCORING)
    unscored = Population(offspring, jnp.zeros_like(population.costs), population.niches)
    # Members that replace themselves must not compete with their earlier selves.
    rivals = population._replace(costs=jnp.where(stays, jnp.inf, population.costs))
    best = scoring.record(leader(state), problem.limits)
    progress = (
        scorer.cost(best) - scorer.cost(best.shifted(tuning.PROGRESS / problem.limits.n_rows))
    )[0]
    after, children = genetic.step(
        before._replace(population=rivals),
        lambda _: tiling.choose(stays, population, unscored),
        lambda some: evaluation.develop(some, is_final, rivals.costs[0], problem, settings, config),
        jnp.where(jnp.isfinite(progress), jnp.abs(progress), 0),
    )
    is_seeding = state.phase == SEEDING
    after = after._replace(stalled=jnp.where(is_seeding, 0, after.stalled))
    state = state._replace(evolution=after, n_seedings=state.n_seedings + is_seeding.astype("i4"))
    best = scoring.record(leader(state), problem.limits)
    is_now = jnp.arange(len(state.history.model)) == before.generation
    return state._replace(
        phase=_next_phase(state, best.n_components[0], settings, config),
        table=_update_table(state.table, children, is_final, problem, config),
        history=tiling.choose(is_now, best, state.history),
    )


def _next_phase(state: State, k: Array, settings: Settings, config: GakremConfig) -> Array:
    usual = config.algorithm.patience(k, config)
    is_over = state.evolution.stalled >= jnp.where(settings.patience > 0, settings.patience, usual)
    is_over |= state.evolution.generation >= config.max_generations
    phase = jnp.where(state.n_seedings < tuning.N_SEEDINGS, SEEDING, BREEDING)
    phase = jnp.where(state.phase == FINISHING, DONE, jnp.where(is_over, FINISHING, phase))
    return phase.astype(jnp.int32)
