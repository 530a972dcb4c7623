"""Phase III: the generations of a search, as ``init`` and ``step``."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxclust.core import genetic, tiling
from jaxclust.core.arrays import blank
from jaxclust.core.genetic import Population
from jaxclust.core.sampling import Draws, below, uniform
from jaxclust.gakrem import chromosomes, moves, racing, scoring
from jaxclust.gakrem.problem import Design, Problem, Settings
from jaxclust.gakrem.racing import Member
from jaxclust.gakrem.scoring import Record
from jaxclust.kmeans import seeding
from jaxclust.mixture import starts, trial
from jaxclust.mixture.models import MODELS
from jaxclust.mixture.parameters import Mixture, rescale

SEEDING, BREEDING, FINISHING, DONE, RESCORING = range(5)
N_SEEDINGS = 2
_PRESSURE = 0.35
_PUBLISHED_PRESSURE = 0.15
_PUBLISHED_PATIENCE = 30
# In total log-likelihood: the least gain that counts as progress.
_PROGRESS = 0.5


class State(NamedTuple):
    """A search between two generations.

    Attributes:
        evolution: The population and its counters.
        phase: What the next generation does.
        n_seedings: How many generations of fresh starts the present range of k has had.
        table: The best record for each model and k, flattened. An empty cell has 0 components.
        history: The leader's record after each generation.
    """

    evolution: genetic.State
    phase: Array
    n_seedings: Array
    table: Record
    history: Record


def init(n_columns: int, dtype: Any, design: Design) -> State:
    """The state before the first generation."""
    shape = (design.population_size, design.n_slots)
    means = blank((*shape, n_columns), dtype)
    covariances = means if design.is_diagonal else blank((*means.shape, n_columns), dtype)
    empty = Mixture(blank(shape, dtype), means, covariances)
    shapes = jax.eval_shape(lambda moments: trial.begin(moments, design.names), empty)
    tried = jax.tree.map(lambda a: blank(a.shape, a.dtype), shapes)
    genes = blank(shape, value=-1) if design.published else None

    def records(size: int) -> Record:
        kinds = (dtype, dtype, np.int32, np.int32, dtype, np.int32)
        return Record(*(blank(size, kind) for kind in kinds))

    return State(
        genetic.init(Member(tried, blank(shape[0]), genes), dtype),
        blank((), value=SEEDING),
        blank(()),
        records(design.n_slots * len(design.names)),
        records(design.max_generations + 1),
    )


def _seeded_models(design: Design, n_columns: int) -> list[int]:
    """The models of fresh starts, simplest first. Among many, a review brings in the others."""
    chosen = list(range(len(design.names)))
    if design.reviews:
        landmarks = [MODELS[name] for name in ("full", "tied", "diag")]
        chosen = [i for i in chosen if MODELS[design.names[i]] in landmarks] or chosen
    return list(dict.fromkeys([racing.simplest_model(design, n_columns), *chosen]))


def _review(population: Population, children: Member, state: State, design: Design) -> Member:
    """Put in the first children's places one member under every model.

    It is the leader or, while nothing improves, the best with ever fewer or more components.
    """
    sizes, stalled = population.members.trial.scored.mixture.n_components, state.evolution.stalled
    wanted = sizes[0] + (stalled + 1) // 2 * (1 - 2 * (stalled % 2))
    fits = (sizes == wanted) & jnp.isfinite(population.costs)
    model = jnp.arange(design.population_size, dtype=jnp.int32)
    moments = tiling.take(population.members.trial.moments, jnp.full_like(model, jnp.argmax(fits)))
    takes_part = jnp.any(fits) & (state.phase == BREEDING) & (model < len(design.names))
    return tiling.choose(
        takes_part, Member(trial.begin(moments, design.names), model, None), children
    )


def _spread_starts(
    state: State, problem: Problem, settings: Settings, design: Design
) -> tuple[Array, Array, Array]:
    """Slots in use, model and view for a generation of starts. Together they cover the range."""
    size = design.population_size
    index = jnp.arange(size, dtype=jnp.int32) * N_SEEDINGS + state.n_seedings
    # Small k lie closer together, since one more component changes more there.
    position = (index.astype(problem.scale.dtype) / (size * N_SEEDINGS - 1)) ** 1.3
    # Once the range has been widened, only its new part needs starts.
    is_widened = state.evolution.generation > state.n_seedings
    least = jnp.where(is_widened, settings.max_components // 2, 0).clip(settings.min_components)
    k = least + below(position, settings.max_components - least + 1)
    tried = _seeded_models(design, len(problem.scale))
    turn = jnp.arange(size, dtype=jnp.int32) + state.n_seedings * (len(tried) // 2)
    model = jnp.array(tried, jnp.int32)[turn % len(tried)]
    return jnp.arange(design.n_slots)[None] < k[:, None], model, index % starts.N_VIEWS


def _vary_inheriting(
    population: Population,
    key: Array,
    state: State,
    problem: Problem,
    settings: Settings,
    design: Design,
) -> Member:
    k, size = design.n_slots, design.population_size
    n_trials = seeding.n_trials(k)
    width = max(k * n_trials, 2 + moves.n_draws(k, len(problem.scale)))
    numbers = uniform(key, (size, width), problem.scale.dtype)

    def seed() -> tuple[Mixture, Array]:
        used, model, view = _spread_starts(state, problem, settings, design)
        draws = numbers[:, : k * n_trials].reshape(size, k, n_trials)
        return starts.plus_plus(
            problem.sample, problem.views[view], used, draws, design.is_diagonal
        ), model

    def breed_one(row: Array, mother: Member, father: Member) -> tuple[Mixture, Array]:
        parents = (moves.Parent(m.trial.moments, m.trial.scored, m.model) for m in (mother, father))
        return moves.breed(
            Draws(row),
            *parents,
            sample=problem.sample,
            units=problem.limits.units,
            least=settings.min_components,
            most=settings.max_components,
            names=design.names,
        )

    def breed() -> tuple[Mixture, Array]:
        parents = (genetic.pick_parents(population, numbers[:, i], _PRESSURE) for i in range(2))
        return jax.vmap(breed_one)(numbers[:, 2:], *parents)

    moments, model = lax.cond(state.phase == SEEDING, seed, breed)
    tried = trial.begin(moments, design.names)
    if tried.axes is not None:
        mothers = genetic.pick_parents(population, numbers[:, 0], _PRESSURE)
        inherits = (mothers.model == model) & (state.phase != SEEDING)
        tried = tried._replace(axes=tiling.choose(inherits, mothers.trial.axes, tried.axes))
    children = Member(tried, model, None)
    return _review(population, children, state, design) if design.reviews else children


def _vary_published(
    population: Population,
    key: Array,
    state: State,
    problem: Problem,
    settings: Settings,
    design: Design,
) -> Member:
    k, n_pool = design.n_slots, len(problem.sample)
    numbers = uniform(key, (design.population_size, 3 * k + 5), problem.scale.dtype)
    used, model, _ = _spread_starts(state, problem, settings, design)
    fresh = jnp.where(used, below(numbers[:, :k], n_pool), -1)

    def breed_one(row: Array, mother: Array, father: Array) -> Array:
        least, most = settings.min_components, settings.max_components
        return chromosomes.breed(Draws(row), mother, father, n_pool, least, most)

    mothers, fathers = (
        genetic.pick_parents(population, numbers[:, i], _PUBLISHED_PRESSURE) for i in range(2)
    )
    bred = jax.vmap(breed_one)(numbers[:, 2:], mothers.genes, fathers.genes)
    genes, model = tiling.choose(state.phase == SEEDING, (fresh, model), (bred, mothers.model))

    def seed(block: Array) -> Mixture:
        units = problem.limits.units
        return chromosomes.seed(block, problem.sample, problem.rows, units, design.is_diagonal)

    return Member(
        trial.begin(tiling.map_blocks(seed, genes, design.block(problem)), design.names),
        model,
        genes,
    )


def _update_table(
    table: Record, children: Population, replace: Array, problem: Problem, design: Design
) -> Record:
    """Enter each child that is the best of its model and k.

    With ``replace``, the children are finalists, and their earlier entries no longer stand.
    """
    members = children.members
    records = scoring.record(members.trial, members.model, problem.limits)
    costs = jnp.where(jnp.isfinite(children.costs), racing.score(records, problem, design), jnp.inf)
    here = jnp.arange(len(table.model))[:, None] == racing.cells(members, design)[None]
    offers = jnp.where(here, costs[None], jnp.inf)
    stands = table.n_components > 0
    standing = jnp.where(stands, racing.score(table, problem, design), jnp.inf)
    if not design.published:
        # An entry above the winner can only be of a candidate that went on to collapse.
        stands &= ~(replace & (standing < jnp.min(costs)))
    standing = jnp.where(stands, standing, jnp.inf)
    table = table._replace(n_components=jnp.where(stands, table.n_components, 0))
    best = tiling.take(records, jnp.argmin(offers, axis=1))
    return tiling.choose(jnp.min(offers, axis=1) < standing, best, table)


def leader(state: State, problem: Problem) -> Record:
    """The record of the best member."""
    members = state.evolution.population.members
    return tiling.take(scoring.record(members.trial, members.model, problem.limits), 0)


def carry_over(state: State, scale: Array, shift: Array, log_volume: Array) -> State:
    """Take a search to other rows, on which ``x`` is ``x * scale + shift``.

    ``log_volume`` is what a log-likelihood loses by that. The next generation scores every member.
    """
    population = state.evolution.population
    old = population.members.trial
    zeros = jnp.zeros_like(old.n_steps)
    tried = old._replace(moments=rescale(old.moments, scale, shift), n_steps=zeros, n_slips=zeros)
    population = population._replace(members=population.members._replace(trial=tried))
    return state._replace(
        evolution=state.evolution._replace(population=population),
        phase=jnp.int32(RESCORING),
        table=jax.tree.map(jnp.zeros_like, state.table),
        history=state.history._replace(log_likelihood=state.history.log_likelihood - log_volume),
    )


def step(state: State, problem: Problem, settings: Settings, design: Design) -> State:
    """Run one generation: starts, children, a look at new rows, or the finalists' convergence."""
    before, is_final = state.evolution, state.phase == FINISHING
    population, stays = before.population, is_final | (state.phase == RESCORING)
    key = jax.random.fold_in(problem.key, before.generation)
    make_children = _vary_published if design.published else _vary_inheriting

    def vary(_: Population) -> Population:
        children = make_children(population, key, state, problem, settings, design)
        brood = Population(children, jnp.zeros_like(population.costs), population.niches)
        return tiling.choose(stays, population, brood)

    # Members that replace themselves must not compete with their earlier selves.
    rivals = population._replace(costs=jnp.where(stays, jnp.inf, population.costs))
    best = leader(state, problem)
    nudged = best._replace(log_likelihood=best.log_likelihood + _PROGRESS / problem.limits.n_rows)
    progress = racing.score(best, problem, design) - racing.score(nudged, problem, design)
    after, children = genetic.step(
        before._replace(population=rivals),
        vary,
        lambda brood: racing.develop(brood, is_final, rivals.costs[0], problem, settings, design),
        jnp.where(jnp.isfinite(progress), jnp.abs(progress), 0),
    )
    is_seeding = state.phase == SEEDING
    after = after._replace(stalled=jnp.where(is_seeding, 0, after.stalled))
    state = state._replace(evolution=after, n_seedings=state.n_seedings + is_seeding.astype("i4"))
    best = leader(state, problem)
    is_now = jnp.arange(len(state.history.model)) == before.generation
    return state._replace(
        phase=_next_phase(state, best.n_components, settings, design),
        table=_update_table(state.table, children, is_final, problem, design),
        history=tiling.choose(is_now, tiling.take(best, None), state.history),
    )


def _next_phase(state: State, k: Array, settings: Settings, design: Design) -> Array:
    # More components leave more places where a better child could be hiding.
    usual = _PUBLISHED_PATIENCE if design.published else 4 + 2 * design.reviews + k // 8
    patience = jnp.where(settings.patience > 0, settings.patience, usual)
    is_over = state.evolution.stalled >= patience
    is_over |= state.evolution.generation >= design.max_generations
    phase = jnp.where(state.n_seedings < N_SEEDINGS, SEEDING, BREEDING)
    return jnp.where(state.phase == FINISHING, DONE, jnp.where(is_over, FINISHING, phase)).astype(
        "i4"
    )
