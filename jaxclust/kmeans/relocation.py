"""The search beyond restarts: centres move from where they help least to where error is high."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxclust.core import distances, genetic, tiling
from jaxclust.core.genetic import Population
from jaxclust.core.sampling import Draws, uniform
from jaxclust.core.tiling import Tiles
from jaxclust.data.tables import Tile
from jaxclust.kmeans import descent, lloyd, seeding, tuning
from jaxclust.kmeans.lloyd import Centers


def _survey(centers: Centers, rows: Tiles) -> tuple[Array, Array]:
    """For one candidate: each row's error, and what losing each centre would add to the total."""
    k = centers.used.shape[1]

    def run(costs_of: Callable[[Array], Array]) -> tuple[Array, ...]:
        def of_tile(tile: Tile) -> tuple[Array, ...]:
            labels, nearest, second = distances.two_nearest(costs_of(tile.values))
            margins = jnp.nan_to_num(second - nearest, posinf=0)
            return labels[0], lloyd.errors(centers, labels, tile.values)[0], margins[0]

        return tiling.map_rows(of_tile, rows, rows.arrays.weights.size)

    labels, errors, margins = lloyd.with_costs(run, centers)
    whole = Tile(margins[None], rows.arrays.weights.reshape(-1))
    return errors, lloyd.sum_by_label(labels[None], whole, k, rows.backend)[0, :, 1]


def _move(parent: Centers, survey: tuple[Array, Array], rows: Tiles, numbers: Array) -> Centers:
    """Take one or more little-used centres to rows that greedy k-means++ would add."""
    errors, utilities = survey
    points, used = parent.points[0], parent.used[0]
    k, draws = len(points), Draws(numbers)
    columns = rows.untiled().values.T
    most = jnp.clip(jnp.sum(used) // tuning.CENTERS_PER_MOVE, 1, tuning.MOST_MOVED).astype(
        numbers.dtype
    )
    n_moved = ((most + 1) ** draws.one() ** 2).astype(jnp.int32)
    temperature = tuning.LEAST_TEMPERATURE * tuning.TEMPERATURE_RANGE ** draws.one()
    need = jnp.log(jnp.maximum(utilities, 1e-30)) - temperature * draws.gumbel(k)
    trials = draws.many(tuning.MOST_MOVED * 2 * seeding.n_trials(k)).reshape(tuning.MOST_MOVED, -1)

    def move_one(turn: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        moved, need, errors = state
        slot = jnp.argmin(need)
        gaps = jnp.sum((points - points[slot][None]) ** 2, axis=-1)
        # Two centres in one cluster both look useless, but one of them has to stay.
        neighbour = jnp.argmin(jnp.where(used, gaps, jnp.inf).at[slot].set(jnp.inf))
        errors, row = seeding.add_center(
            columns, rows.arrays.weights.reshape(-1), errors, trials[turn]
        )
        need = need.at[slot].set(jnp.inf).at[neighbour].set(jnp.inf)
        return moved.at[slot].set(columns[:, row]), need, errors

    state = (points, jnp.where(used, need, jnp.inf), errors)
    return Centers(lax.fori_loop(0, n_moved, move_one, state)[0], used)


def search(
    key: Array, starts: Centers, rows: Tiles, max_steps: Array, patience: Array, cosine: bool
) -> descent.State:
    """Evolve a batch of starts until ``patience`` generations bring nothing. Best comes first."""
    size, k = starts.used.shape
    stopping = descent.Stopping(tuning.SEARCH_TOL, 0.0, max_steps, tuning.SEARCH_ROUND_STEPS)
    width = 2 + k + tuning.MOST_MOVED * 2 * seeding.n_trials(k)

    def generation(state: genetic.State) -> genetic.State:
        bar = state.population.costs[0]

        def breed(population: Population) -> Centers:
            numbers = uniform(jax.random.fold_in(key, state.generation), (size, width), bar.dtype)
            leader = tiling.take(population.members.centers, slice(1))
            survey = _survey(leader, rows)
            return lax.map(lambda row: _move(leader, survey, rows, row), numbers)

        def vary(population: Population) -> Centers:
            return lax.cond(state.generation == 0, lambda: starts, lambda: breed(population))

        def evaluate(children: Centers) -> Population:
            runs = descent.descend(
                descent.init(children), descent.Lloyd(rows), stopping, bar, cosine
            )
            niches = state.generation * size + jnp.arange(size, dtype=jnp.int32)
            return Population(runs, runs.inertia, niches)

        return genetic.step(state, vary, evaluate, jnp.nan_to_num(tuning.PROGRESS * bar, posinf=0))[
            0
        ]

    def goes_on(state: genetic.State) -> Array:
        is_hopeful = (state.stalled < patience) & (state.generation < tuning.MOST_GENERATIONS)
        return (state.generation == 0) | is_hopeful

    first = genetic.init(descent.init(starts), starts.points.dtype)
    return lax.while_loop(goes_on, generation, first).population.members
