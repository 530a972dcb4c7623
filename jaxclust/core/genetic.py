"""The genetic loop, for any kind of member. It is handed its variation and fitness as functions."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from jaxclust.core.arrays import blank
from jaxclust.core.tiling import join, take


class Population(NamedTuple):
    """Members with their costs. Lower is better, and infinity marks a member that may not win.

    Only the best member of a niche survives, which keeps copies of the leader from taking over.
    """

    members: Any
    costs: Float[Array, " size"]
    niches: Int[Array, " size"]


class State(NamedTuple):
    """A population, best first, and how many generations have run and have brought nothing."""

    population: Population
    generation: Int[Array, ""]
    stalled: Int[Array, ""]


def init(placeholders: Any, dtype: Any) -> State:
    """A state with no living member. ``placeholders`` give the members' shapes and number."""
    size = len(jax.tree.leaves(placeholders)[0])
    population = Population(placeholders, blank(size, dtype, np.inf), blank(size))
    return State(population, blank(()), blank(()))


def step(
    state: State,
    vary: Callable[[Population], Any],
    evaluate: Callable[[Any], Population],
    tolerance: Array | float = 0.0,
) -> tuple[State, Population]:
    """Run one generation, and return the new state and the scored children.

    Args:
        state: From ``init`` or the step before.
        vary: Makes a batch of children from the population.
        evaluate: Scores the children. It may improve them too.
        tolerance: The least fall in the best cost that counts as progress.
    """
    children = evaluate(vary(state.population))
    survivors = select(join([state.population, children]), len(state.population.costs))
    improved = survivors.costs[0] < state.population.costs[0] - tolerance
    stalled = jnp.where(improved, 0, state.stalled + 1)
    return State(survivors, state.generation + 1, stalled), children


def select(population: Population, size: int) -> Population:
    """Keep the best ``size`` members, one from each niche. The earlier member wins a tie."""
    costs = jnp.where(jnp.isfinite(population.costs), population.costs, jnp.inf)
    niches = population.niches
    # Comparing all pairs is several times faster than XLA's sort, at the sizes of a population.
    is_ahead = jnp.where(
        jnp.tri(len(costs), k=-1, dtype=bool),
        costs[None] <= costs[:, None],
        costs[None] < costs[:, None],
    )
    is_beaten = jnp.any(is_ahead & (niches[None] == niches[:, None]), axis=1)
    costs = jnp.where(is_beaten, jnp.inf, costs)
    negated, best = jax.lax.top_k(-costs, size)
    return Population(take(population.members, best), -negated, niches[best])


def pick_parents(population: Population, numbers: Array, pressure: float) -> Any:
    """Turn uniform numbers into living members: rank r is ``(1 - pressure) ** r`` times as likely
    as the leader."""
    ranks = (jnp.log(numbers) / jnp.log1p(-pressure)).astype(jnp.int32)
    n_alive = jnp.sum(jnp.isfinite(population.costs), dtype=jnp.int32)
    return take(population.members, ranks % jnp.maximum(n_alive, 1))


def check_mutation(mutation: Any) -> Any:
    """Return a user's mutation, or None."""
    if mutation is not None and not callable(mutation):
        raise ValueError(f"mutation must be a function of (key, parent, rows), not {mutation!r}.")
    return mutation


def mutate(
    mutation: Callable[[Array, Any, Array], Any], key: Array, parent: Any, rows: Array
) -> Any:
    """Call a user's mutation on one member, and check that the child is like it."""
    leaves, structure = jax.tree.flatten(parent)
    found = jax.tree.leaves(mutation(key, parent, rows))
    if (shapes := [*map(np.shape, found)]) != (wanted := [*map(np.shape, leaves)]):
        raise ValueError(f"mutation must return the parent's shapes {wanted}, not {shapes}.")
    pairs = zip(found, leaves, strict=True)
    return jax.tree.unflatten(structure, [jnp.asarray(new).astype(old.dtype) for new, old in pairs])


def fingerprint(subsets: Int[Array, "P k"]) -> Int[Array, " P"]:
    """A number that subsets with the same rows share, and others almost never."""
    genes = (subsets + 1) * np.int32(-1640531535)
    return (genes ^ (genes >> 15)).sum(axis=-1, dtype=np.int32)
