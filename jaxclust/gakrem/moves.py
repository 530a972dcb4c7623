"""Variation on fitted mixtures, so that a child starts where its parents' EM ended.

A child is one parent, perhaps crossed with another, which then loses a component, gains one, or
both. Every function here makes one child, from statistics in standardised units.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxclust.core import genetic
from jaxclust.core.arrays import apply, product, ratio, weigh
from jaxclust.core.sampling import Draws, below
from jaxclust.core.tiling import choose, take
from jaxclust.gakrem import tuning
from jaxclust.gakrem.problem import GakremConfig, Problem, Settings
from jaxclust.mixture.parameters import Components, Mixture, Statistics
from jaxclust.mixture.steps import EMState


def n_draws(k: int, n_columns: int) -> int:
    """How many uniform numbers ``breed`` takes at most."""
    return 3 * k + 2 * n_columns + tuning.N_PROBES + 16


def _put(statistics: Statistics, slot: Array, component: Statistics) -> Statistics:
    here = jnp.arange(len(statistics.weights)) == slot
    return choose(here, take(component, None), statistics)


def _distances(components: Components, points: Float[Array, "n d"]) -> Float[Array, "k n"]:
    """The squared Mahalanobis distance of each point from each component."""
    means = components.mixture.means
    if components.mixture.is_diagonal:
        return jnp.sum(
            (components.precision_cholesky[:, None] * (points[None] - means[:, None])) ** 2, axis=-1
        )
    whitened = product("kij,nj->kin", components.precision_cholesky, points)
    return jnp.sum((whitened - apply(components.precision_cholesky, means)[..., None]) ** 2, axis=1)


def _log_volumes(components: Components) -> Float[Array, " k"]:
    """The logarithm of each component's volume, up to a constant."""
    return jnp.log(components.mixture.weights) - components.log_peaks


def _cross(draws: Draws, mother: Statistics, father: Statistics) -> Statistics:
    """Take the mother's components on one side of a random plane, and the father's on the other."""
    k, d = mother.means.shape
    normal = draws.many(d)[None] - 0.5
    along, fathers_along = (jnp.sum(one.means * normal, axis=-1) for one in (mother, father))
    used = mother.weights > 0
    low, high = jnp.min(jnp.where(used, along, jnp.inf)), jnp.max(jnp.where(used, along, -jnp.inf))
    cut = low + draws.one() * (high - low)
    kept, given = used & (along <= cut), (father.weights > 0) & (fathers_along > cut)
    # The n-th free slot takes the n-th component that the father gives.
    earlier = jnp.tri(k, dtype=bool)
    place, number = (jnp.sum(earlier & flags[None], axis=1) for flags in (~kept, given))
    matches = given[None] & (place[:, None] == number[None])
    gifts = take(father, jnp.argmax(matches, axis=1))
    gifts = gifts._replace(weights=jnp.where(jnp.any(matches, axis=1), gifts.weights, 0))
    return choose(kept, mother, gifts)


def _remove(draws: Draws, parent: EMState, temperature: Array) -> Statistics:
    """Merge a pair that costs little likelihood, or drop the lighter of the two."""
    statistics = parent.statistics
    weights, k = statistics.weights, len(statistics.weights)
    distances = _distances(parent.components, statistics.means)
    joint = ratio(weights[:, None] * weights[None], weights[:, None] + weights[None])
    # A tight component inside a wide one is near it, but much would be lost in merging them.
    volumes = _log_volumes(parent.components)
    mismatch = (volumes[:, None] - volumes[None]) ** 2 / statistics.means.shape[-1]
    costs = jnp.log(joint * (0.1 + jnp.minimum(distances, distances.T) + mismatch))
    costs -= temperature * (draws.gumbel(k)[:, None] + 0.3 * draws.gumbel(k)[None])
    pair = jnp.argmin(jnp.where((joint > 0) & ~jnp.eye(k, dtype=bool), costs, jnp.inf))
    first, second = pair // k, pair % k
    is_heavier = weights[first] >= weights[second]
    stays, goes = jnp.where(is_heavier, first, second), jnp.where(is_heavier, second, first)
    heavy, light = take(statistics, stays), take(statistics, goes)
    share = jnp.where(
        draws.one() < tuning.DROP_SHARE, 0, light.weights / (heavy.weights + light.weights)
    )
    gap = light.means - heavy.means
    covariance = (1 - share) * heavy.covariances + share * light.covariances
    covariance += share * (1 - share) * statistics.storage.outer(gap, gap)
    merged = Statistics(heavy.weights + light.weights, heavy.means + share * gap, covariance)
    statistics = statistics._replace(weights=jnp.where(jnp.arange(k) == goes, 0, weights))
    return _put(statistics, stays, merged)


def _split(
    draws: Draws, whole: Statistics, factor: Array, units: Array
) -> tuple[Statistics, Statistics]:
    """Halve a component along its main axis or a random one, or into a core and a halo."""
    weight, mean, covariance = whole
    times, (in_users_units, is_main, has_axis) = whole.storage.times, tuning.SPLIT_KINDS
    kind, noise = draws.one(), draws.many(len(mean)) - 0.5
    # A few power steps find the main axis, in the user's units or in standardised ones.
    metric = jnp.where(kind < in_users_units, units**2, 1)
    main = noise
    for _ in range(3):
        main = metric * times(covariance, ratio(main, jnp.max(jnp.abs(main))))
    direction = jnp.where(kind < is_main, main, times(factor.T, noise))
    direction = ratio(direction, jnp.max(jnp.abs(direction)))
    spread = times(covariance, direction)
    is_concentric = kind > has_axis
    offset = jnp.where(is_concentric, 0, tuning.SPLIT_OFFSET) * ratio(
        spread, jnp.sqrt(jnp.abs(jnp.sum(spread * direction)))
    )
    covariance -= whole.storage.outer(offset, offset)
    contrast = jnp.where(is_concentric, tuning.SPLIT_CONTRAST, 0)
    return (
        Statistics(weight / 2, mean - offset, (1 + contrast) * covariance),
        Statistics(weight / 2, mean + offset, (1 - contrast) * covariance),
    )


def _insert(draws: Draws, parent: EMState, sample: Array) -> Statistics:
    """A small component on a row that is poorly explained, or on any row."""
    probes = sample[below(draws.many(tuning.N_PROBES), len(sample))]
    logits = parent.components.log_peaks[:, None] - 0.5 * _distances(parent.components, probes)
    chosen = jnp.where(draws.one() < 0.5, jnp.argmin(jnp.max(logits, axis=0)), 0)
    host = take(parent.components.mixture, jnp.argmax(logits[:, chosen]))
    size = 0.1 + 0.5 * draws.one()
    return Statistics(host.weights * size / 2, probes[chosen], host.covariances * size)


def _add(
    draws: Draws,
    statistics: Statistics,
    parent: EMState,
    temperature: Array,
    sample: Array,
    units: Array,
) -> Statistics:
    """Split a component that is wide and heavy, or insert a new one."""
    k, d = statistics.means.shape
    # The component that a merge has just made is not split again.
    untouched = (statistics.weights > 0) & (statistics.weights == parent.statistics.weights)
    need = jnp.log(statistics.weights) + 2 / d * _log_volumes(parent.components)
    need = jnp.where(untouched, need + temperature * draws.gumbel(k), -jnp.inf)
    slot = jnp.where(jnp.any(untouched), jnp.argmax(need), jnp.argmax(statistics.weights))
    whole = take(statistics, slot)
    halves = _split(draws, whole, parent.components.precision_cholesky[slot], units)
    old, new = choose(
        draws.one() < tuning.INSERT_SHARE, (whole, _insert(draws, parent, sample)), halves
    )
    return _put(_put(statistics, slot, old), jnp.argmin(statistics.weights), new)


def _remodel(draws: Draws, model: Array, differences: np.ndarray) -> Array:
    """Another model: most often one that differs in a single letter."""
    ends = np.cumsum(np.where(differences > 0, tuning.REMODEL_DECAY**differences, 1e-9), axis=1)
    number = draws.one()
    shares = jnp.asarray(ends[:, :-1] / ends[:, -1:], number.dtype)[model]
    return jnp.sum(number > shares, dtype=jnp.int32)


def breed(
    key: Array,
    draws: Draws,
    mother: EMState,
    father: EMState,
    problem: Problem,
    settings: Settings,
    config: GakremConfig,
) -> tuple[Statistics, Array]:
    """Make one child's statistics and model, with a k within the range that is searched.

    A user's mutation gets the key, and takes the place of removing and adding.
    """
    recipes = tuning.RECIPES + (tuning.REMODEL_RECIPES if len(config.family.names) > 1 else ())
    ends, number = np.cumsum([share for share, _ in recipes]), draws.one()
    recipe = jnp.sum(number > jnp.array(ends[:-1] / ends[-1], number.dtype))
    cross, remove, add, remodel = (
        jnp.array([step in chosen.split() for _, chosen in recipes])[recipe]
        for step in ("cross", "remove", "add", "remodel")
    )
    temperature = tuning.LEAST_TEMPERATURE * tuning.TEMPERATURE_RANGE ** draws.one()

    child, least, most = mother.statistics, settings.min_components, settings.max_components
    k = jnp.sum(child.weights > 0, dtype=jnp.int32)
    crosses = cross & (k > 2)
    adds = add | (cross & ~crosses)
    removes = (remove | (adds & (k >= most))) & (k > 1)
    adds = (adds | (removes & (k <= least)) | (remove & (k == 1))) & (removes | (k < most))
    if config.mutation is None:
        units = problem.m_config.units
        child = choose(removes, _remove(draws, mother, temperature), child)
        child = choose(adds, _add(draws, child, mother, temperature, problem.sample, units), child)
    else:
        mutant = genetic.mutate(config.mutation, key, Mixture(*child), problem.sample)
        child = choose(adds | removes, Statistics(*mutant), child)
    child = choose(crosses, _cross(draws, mother.statistics, father.statistics), child)
    other = _remodel(draws, mother.model, config.family.differences)
    child = child._replace(weights=weigh(1 / jnp.sum(child.weights), child.weights))
    return child, jnp.where(remodel, other, mother.model)
