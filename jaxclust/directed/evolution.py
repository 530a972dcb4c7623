"""The genetic search for centroids: subsets of rows that swap, gain and lose one at a time."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from jaxclust.core import genetic, tiling
from jaxclust.core.arrays import first_least, product
from jaxclust.core.genetic import Population
from jaxclust.core.sampling import below, uniform
from jaxclust.directed import counting, tuning
from jaxclust.directed.problem import Labelled, RegionsConfig

_N_DRAWS = 7


def _sizes(subsets: Array) -> Array:
    return jnp.sum(subsets >= 0, axis=1, dtype=jnp.int32)


def _put(subsets: Array, slots: Array, rows: Array) -> Array:
    here = jnp.arange(subsets.shape[1], dtype=jnp.int32)[None] == slots[:, None]
    return jnp.where(here, rows[:, None], subsets)


def _at(subsets: Array, slots: Array) -> Array:
    return jnp.take_along_axis(subsets, slots[:, None], axis=1, mode="clip")[:, 0]


def _snap(targets: Float[Array, "n d"], avoid: Array, pool: Array, values: Array) -> Array:
    """For each target, the nearest row of the pool other than the one to avoid."""
    points = values[pool]
    costs = jnp.sum(points**2, axis=1)[:, None] + product("pd,nd->pn", points, -2 * targets)
    return pool[
        first_least(jnp.where(pool[:, None] == avoid[None], jnp.inf, costs), longest_chain=0)
    ]


def _mutate(
    parents: Int[Array, "n k"],
    donors: Int[Array, "n k"],
    numbers: Array,
    pool: Array,
    values: Array,
    least: int,
    most: Array,
) -> Int[Array, "n k"]:
    """Swap, insert or delete one centroid. A new one is near the old, far away, or a donor's."""
    kind, place, heading, reach, origin = numbers[:5]
    sizes = _sizes(parents)
    slots = below(place, sizes)
    old = _at(parents, slots)
    inserts = (kind < tuning.INSERT_SHARE) & (sizes < most)
    deletes = (kind > 1 - tuning.DELETE_SHARE) & (sizes > least)
    step = jnp.minimum(1.3 * tuning.SHORTEST_MOVE**reach, 1)[:, None]
    targets = values[old] + step * (values[pool[below(heading, len(pool))]] - values[old])
    gifts = _at(donors, below(heading, _sizes(donors)))
    is_given = (origin < tuning.DONOR_SHARE) & jnp.all(parents != gifts[:, None], axis=1)
    new = jnp.where(is_given, gifts, _snap(targets, old, pool, values))
    new = jnp.where(deletes, _at(parents, sizes - 1), new)
    children = _put(parents, jnp.where(inserts, sizes, slots), new)
    return _put(children, jnp.where(deletes, sizes - 1, -1), jnp.full_like(new, -1))


def _by_user(mutation: Callable, key: Array, parents: Array, table: Labelled) -> Int[Array, "n k"]:
    """A user's mutation of each parent. A position that holds no row becomes an unused slot."""

    def of_one(own: Array, parent: Array) -> Array:
        return genetic.mutate(mutation, own, parent, table.values)

    children = jax.vmap(of_one)(jax.random.split(key, len(parents)), parents)
    is_row = (children >= 0) & (children < len(table.values)) & (table.classes[children] >= 0)
    order = jnp.argsort(~is_row, stable=True)
    return jnp.take_along_axis(jnp.where(is_row, children, -1), order, axis=1)


def search(
    key: Array, table: Labelled, max_generations: Array, patience: Array, config: RegionsConfig
) -> Int[Array, "finalists k"]:
    """Evolve subsets of the table's rows, and return the best few as indices into it."""
    k, size, least = config.max_regions, config.population_size, config.min_regions
    block = counting.block_size(size, k, table.backend)
    lanes = table.lanes(block, config)
    most, n_pool = jnp.minimum(k, lanes.n_present), min(tuning.POOL_ROWS, len(table.values))

    def evaluate(subsets: Array) -> Population:
        def costs(some: Array) -> Array:
            tables = counting.count(table.values[some], some >= 0, lanes.rows, config.n_classes)
            return config.costs(table.rescaled(tables.T))

        niches = (
            _sizes(subsets) * tuning.SURVIVORS_PER_SIZE
            + genetic.fingerprint(subsets) % tuning.SURVIVORS_PER_SIZE
        )
        return Population(subsets, tiling.map_blocks(costs, subsets, block), niches)

    def generation(state: genetic.State) -> genetic.State:
        n_numbers = max(1 + k, _N_DRAWS) * size + n_pool
        own_key = jax.random.fold_in(key, state.generation)
        numbers = uniform(own_key, (n_numbers,), table.values.dtype)
        shares = (jnp.arange(n_pool, dtype=numbers.dtype) + numbers[:n_pool]) / n_pool
        pool = lanes.order[below(shares, lanes.n_present)]
        numbers = numbers[n_pool:].reshape(-1, size)

        def vary(population: Population) -> Array:
            sizes = least + below(numbers[0], most - least + 1)
            fresh = lanes.order[below(numbers[1 : 1 + k].T, lanes.n_present)]
            fresh = jnp.where(jnp.arange(k)[None] < sizes[:, None], fresh, -1)
            parents = genetic.pick_parents(population, numbers[0], tuning.PRESSURE)
            donors = genetic.pick_parents(population, numbers[1], tuning.PRESSURE / 4)
            if config.mutation is None:
                children = _mutate(parents, donors, numbers[2:], pool, table.values, least, most)
            else:
                children = _by_user(config.mutation, own_key, parents, table)
            is_seeding = (state.generation < tuning.N_SEEDINGS) | jnp.isinf(population.costs[0])
            return jnp.where(is_seeding, fresh, children)

        return genetic.step(state, vary, evaluate)[0]

    def goes_on(state: genetic.State) -> Array:
        return (state.generation < max_generations) & (state.stalled < patience)

    first = genetic.init(jnp.full((tuning.N_SURVIVORS, k), -1, jnp.int32), table.values.dtype)
    return lax.while_loop(goes_on, generation, first).population.members[: tuning.N_FINALISTS]
