"""Checkpoints of the search's first version, whose members become the population."""

import jax
import numpy as np

from jaxclust.core import devices
from jaxclust.data.standardizer import Standardizer
from jaxclust.gakrem import evolution
from jaxclust.gakrem.generations import Generations, carry_over
from jaxclust.gakrem.problem import State
from jaxclust.mixture.parameters import merged

_ADDED_FIELDS = ("penalty", "n_outlying")


def _change_of_units(state: State, search: Generations) -> Standardizer:
    """The file does not hold its units. Its leader's statistics add up to the table's, though."""
    stored = merged(jax.tree.map(np.float64, evolution.leader(state).statistics))
    values, weights, observed = devices.to_host(search.table[:3])
    amounts = np.float64(
        weights[:, None] * (np.ones(values.shape) if observed is None else observed)
    )
    mean = np.average(values, 0, amounts)
    variance, old_variance = np.average((values - mean) ** 2, 0, amounts), stored.variances[0, 0]
    varies = (variance > 0) & (old_variance > 0)
    scale = np.sqrt(np.divide(variance, old_variance, np.ones_like(mean), where=varies))
    return Standardizer(mean - scale * stored.means[0, 0], scale)


def migrated(leaves: list[np.ndarray], search: Generations) -> State:
    """The stored state, whose records had fewer fields, ready to be scored again."""
    paths, structure = jax.tree.flatten_with_path(search.blank_state())
    stored = iter(leaves)
    filled = [
        leaf if path[-1].name in _ADDED_FIELDS else next(stored).astype(leaf.dtype)
        for path, leaf in paths
    ]
    state = jax.tree.unflatten(structure, filled)
    # Widening may have left zeros in the axes.
    if (axes := state.evolution.population.members.em.axes) is not None:
        axes[...] = np.eye(axes.shape[-1])
    # Scoring the members takes the place of the last generation, and leaves room for a final one.
    generation = np.minimum(state.evolution.generation, search.config.max_generations) - 1
    state = state._replace(evolution=state.evolution._replace(generation=generation))
    change = _change_of_units(state, search)
    return carry_over(
        state, change, -change.log_volume(devices.to_host(search.table.observed_shares))
    )
