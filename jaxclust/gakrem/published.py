"""GAKREM as Nguyen and Cios (2008) published it: a member is a set of rows, and starts afresh."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Int

from jaxclust.core import genetic, tiling
from jaxclust.core.sampling import Draws, below, uniform
from jaxclust.gakrem import chromosomes, evolution, tuning
from jaxclust.gakrem.problem import (
    SEEDING,
    Algorithm,
    GakremConfig,
    Member,
    Problem,
    Settings,
    State,
)
from jaxclust.mixture import steps
from jaxclust.mixture.parameters import Statistics


def breed(
    draws: Draws, mother: Array, father: Array, n_pool: int, least: Array, most: Array, rate: float
) -> Int[Array, " k"]:
    """Cross two chromosomes at one point of the paper's bit string, and flip a bit at a rate."""
    k = len(mother)
    cut = below(draws.one(), n_pool)
    genes = jnp.concatenate(
        [jnp.where(mother < cut, mother, -1), jnp.where(father >= cut, father, -1)]
    )
    mutates, adds = draws.one() < rate, draws.one() < 0.5
    size = jnp.sum(genes >= 0, dtype=jnp.int32) + jnp.where(mutates, jnp.where(adds, 1, -1), 0)
    # In random order, so that a cut drops genes at random. New rows fill whatever is short.
    genes = genes[jnp.argsort(jnp.where(genes >= 0, draws.many(2 * k), 2))[:k]]
    genes = jnp.where(genes >= 0, genes, below(draws.many(k), n_pool))
    return jnp.where(jnp.arange(k) < jnp.clip(size, least, most), genes, -1)


def vary(
    key: Array, state: State, problem: Problem, settings: Settings, config: GakremConfig
) -> Member:
    """Random chromosomes at first and then bred ones, each with the clusters of its k-means."""
    k = config.n_slots
    size = config.population_size
    sample = problem.sample
    mutation = config.mutation
    numbers = uniform(key, (size, 3 * k + 5), sample.dtype)
    models = [*range(len(config.family.names))]
    used, model, _ = evolution.spread_starts(state, problem, settings, config, models)
    fresh = jnp.where(used, below(numbers[:, :k], len(sample)), -1)

    def breed_one(own: Array, row: Array, mother: Array, father: Array) -> Array:
        rate = tuning.PUBLISHED_MUTATION
        child = breed(
            Draws(row), mother, father, len(sample), *settings[:2], 0 if mutation else rate
        )
        if mutation is None:
            return child
        mutant = genetic.mutate(mutation, own, child, sample)
        return jnp.where(row[1] < rate, jnp.clip(mutant, -1, len(sample) - 1), child)

    mothers, fathers = (
        genetic.pick_parents(state.evolution.population, numbers[:, i], tuning.PUBLISHED_PRESSURE)
        for i in range(2)
    )
    keys = jax.random.split(key, size)
    bred = jax.vmap(breed_one)(keys, numbers[:, 2:], mothers.genes, fathers.genes)
    genes, model = tiling.choose(state.phase == SEEDING, (fresh, model), (bred, mothers.em.model))

    def seed(block: Array) -> Statistics:
        return chromosomes.seed(block, sample, problem.rows, problem.m_config.units, config.family)

    statistics = tiling.map_blocks(seed, genes, config.block(problem.rows))
    return Member(steps.init(statistics, config.family, model), genes)


def rank(real: Array, hoped: Array, earlier: Array, is_final: Array) -> tuple[Array, Array]:
    """The fitness is the extrapolation from five steps, and the last generation keeps it."""
    fitness = jnp.where(is_final, earlier, hoped)
    return fitness, fitness


def contends(real: Array, hoped: Array, bar: Array, is_final: Array) -> Array:
    """Only the winner gets more than five steps."""
    return is_final & (jnp.arange(len(real)) == jnp.argmin(real))


def niches(members: Member, config: GakremConfig) -> Array:
    """Survivors differ in their chromosome or their model."""
    return genetic.fingerprint(jnp.asarray(members.genes)) + members.em.model


def patience(k: Array, config: GakremConfig) -> int:
    """It is the same for any k."""
    return tuning.PUBLISHED_PATIENCE


ALGORITHM = Algorithm(vary, rank, contends, niches, patience, n_finalists=1, has_genes=True)
