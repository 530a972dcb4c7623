"""Variation on fitted mixtures, so that a child starts where its parents' EM ended.

A child is one parent, perhaps crossed with another, which then loses a component, gains one, or
both. Every function here makes one child, from moments in standardised units.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxclust.core.arrays import product, ratio
from jaxclust.core.sampling import Draws, below
from jaxclust.core.tiling import choose, take
from jaxclust.mixture.factor import Factored
from jaxclust.mixture.models import MODELS
from jaxclust.mixture.parameters import Mixture, outer, times, weigh

_CROSS, _REMOVE, _ADD, _REMODEL = range(4)
# Each recipe's share of the children, and its steps.
_RECIPES = (
    (0.27, {_ADD}),
    (0.20, {_REMOVE}),
    (0.33, {_REMOVE, _ADD}),
    (0.20, {_CROSS}),
)
_REMODEL_RECIPES = ((0.12, {_REMODEL}), (0.08, {_REMODEL, _ADD}), (0.08, {_REMODEL, _REMOVE}))
_N_PROBES = 32


class Parent(NamedTuple):
    """A member's free moments, the mixture that they last gave, and the index of its model."""

    moments: Mixture
    scored: Factored
    model: Array


def n_draws(k: int, n_columns: int) -> int:
    """How many uniform numbers ``breed`` takes at most."""
    return 3 * k + 2 * n_columns + _N_PROBES + 16


def _put(mixture: Mixture, slot: Array, component: Mixture) -> Mixture:
    here = jnp.arange(len(mixture.weights)) == slot
    return choose(here, take(component, None), mixture)


def _distances(scored: Factored, points: Float[Array, "n d"]) -> Float[Array, "k n"]:
    """The squared Mahalanobis distance of each point from each component."""
    means = scored.mixture.means
    if scored.mixture.is_diagonal:
        return jnp.sum((scored.whiteners[:, None] * (points[None] - means[:, None])) ** 2, axis=-1)
    whitened = product("kij,nj->kin", scored.whiteners, points)
    return jnp.sum((whitened - times(scored.whiteners, means, False)[..., None]) ** 2, axis=1)


def _log_volumes(scored: Factored) -> Float[Array, " k"]:
    """The logarithm of each component's volume, up to a constant."""
    return jnp.log(scored.mixture.weights) - scored.log_heights


def _cross(draws: Draws, mother: Mixture, father: Mixture) -> Mixture:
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


def _remove(draws: Draws, parent: Parent, boldness: Array) -> Mixture:
    """Merge a pair that costs little likelihood, or drop the lighter of the two."""
    moments = parent.moments
    weights, k = moments.weights, len(moments.weights)
    distances = _distances(parent.scored, moments.means)
    joint = ratio(weights[:, None] * weights[None], weights[:, None] + weights[None])
    # A tight component inside a wide one is near it, but much would be lost in merging them.
    volumes = _log_volumes(parent.scored)
    mismatch = (volumes[:, None] - volumes[None]) ** 2 / moments.means.shape[-1]
    costs = jnp.log(joint * (0.1 + jnp.minimum(distances, distances.T) + mismatch))
    costs -= boldness * (draws.gumbel(k)[:, None] + 0.3 * draws.gumbel(k)[None])
    pair = jnp.argmin(jnp.where((joint > 0) & ~jnp.eye(k, dtype=bool), costs, jnp.inf))
    first, second = pair // k, pair % k
    is_heavier = weights[first] >= weights[second]
    stays, goes = jnp.where(is_heavier, first, second), jnp.where(is_heavier, second, first)
    heavy, light = take(moments, stays), take(moments, goes)
    share = jnp.where(draws.one() < 0.25, 0, light.weights / (heavy.weights + light.weights))
    gap = light.means - heavy.means
    covariance = (1 - share) * heavy.covariances + share * light.covariances
    covariance += share * (1 - share) * outer(gap, gap, moments.is_diagonal)
    merged = Mixture(heavy.weights + light.weights, heavy.means + share * gap, covariance)
    moments = moments._replace(weights=jnp.where(jnp.arange(k) == goes, 0, weights))
    return _put(moments, stays, merged)


def _split(draws: Draws, whole: Mixture, whitener: Array, units: Array) -> tuple[Mixture, Mixture]:
    """Halve a component along its main axis or a random one, or into a core and a halo."""
    weight, mean, covariance = whole
    is_diagonal = whole.is_diagonal
    kind, noise = draws.one(), draws.many(len(mean)) - 0.5
    # A few power steps find the main axis, in the user's units or in standardised ones.
    metric = jnp.where(kind < 0.3, units**2, 1)
    main = noise
    for _ in range(3):
        main = metric * times(covariance, ratio(main, jnp.max(jnp.abs(main))), is_diagonal)
    direction = jnp.where(kind < 0.55, main, times(whitener.T, noise, is_diagonal))
    direction = ratio(direction, jnp.max(jnp.abs(direction)))
    spread = times(covariance, direction, is_diagonal)
    is_concentric = kind > 0.8
    offset = jnp.where(is_concentric, 0, 0.85) * ratio(
        spread, jnp.sqrt(jnp.abs(jnp.sum(spread * direction)))
    )
    covariance -= outer(offset, offset, is_diagonal)
    contrast = jnp.where(is_concentric, 0.7, 0)
    return (
        Mixture(weight / 2, mean - offset, (1 + contrast) * covariance),
        Mixture(weight / 2, mean + offset, (1 - contrast) * covariance),
    )


def _insert(draws: Draws, parent: Parent, sample: Array) -> Mixture:
    """A small component on a row that is poorly explained, or on any row."""
    probes = sample[below(draws.many(_N_PROBES), len(sample))]
    logits = parent.scored.log_heights[:, None] - 0.5 * _distances(parent.scored, probes)
    chosen = jnp.where(draws.one() < 0.5, jnp.argmin(jnp.max(logits, axis=0)), 0)
    host = take(parent.scored.mixture, jnp.argmax(logits[:, chosen]))
    size = 0.1 + 0.5 * draws.one()
    return Mixture(host.weights * size / 2, probes[chosen], host.covariances * size)


def _add(
    draws: Draws, moments: Mixture, parent: Parent, boldness: Array, sample: Array, units: Array
) -> Mixture:
    """Split a component that is wide and heavy, or insert a new one."""
    k, d = moments.means.shape
    # The component that a merge has just made is not split again.
    untouched = (moments.weights > 0) & (moments.weights == parent.moments.weights)
    need = jnp.log(moments.weights) + 2 / d * _log_volumes(parent.scored)
    need = jnp.where(untouched, need + boldness * draws.gumbel(k), -jnp.inf)
    slot = jnp.where(jnp.any(untouched), jnp.argmax(need), jnp.argmax(moments.weights))
    whole = take(moments, slot)
    halves = _split(draws, whole, parent.scored.whiteners[slot], units)
    old, new = choose(draws.one() < 0.25, (whole, _insert(draws, parent, sample)), halves)
    return _put(_put(moments, slot, old), jnp.argmin(moments.weights), new)


def _remodel(draws: Draws, model: Array, names: Sequence[str]) -> Array:
    """Another model: most often one that differs in a single letter."""
    codes = np.array([MODELS[name] for name in names])
    steps = np.sum(np.abs(codes[:, None] - codes[None]), axis=-1)
    ends = np.cumsum(np.where(steps > 0, 0.4**steps, 1e-9), axis=1)
    number = draws.one()
    shares = jnp.asarray(ends[:, :-1] / ends[:, -1:], number.dtype)[model]
    return jnp.sum(number > shares, dtype=jnp.int32)


def breed(
    draws: Draws,
    mother: Parent,
    father: Parent,
    *,
    sample: Float[Array, "rows d"],
    units: Float[Array, " d"],
    least: Array,
    most: Array,
    names: Sequence[str],
) -> tuple[Mixture, Array]:
    """Make one child's moments and model, keeping between ``least`` and ``most`` components."""
    recipes = _RECIPES + (_REMODEL_RECIPES if len(names) > 1 else ())
    shares = [share for share, _ in recipes]
    ends = [sum(shares[: i + 1]) / sum(shares) for i in range(len(shares) - 1)]
    number = draws.one()
    recipe = jnp.sum(number > jnp.array(ends, number.dtype))
    steps = jnp.array([[step in chosen for step in range(4)] for _, chosen in recipes])[recipe]
    # Some children follow the heuristics closely, and others choose almost at random.
    boldness = 0.05 * 40 ** draws.one()

    k = mother.moments.n_components
    crosses = steps[_CROSS] & (k > 2)
    adds = steps[_ADD] | (steps[_CROSS] & ~crosses)
    removes = (steps[_REMOVE] | (adds & (k >= most))) & (k > 1)
    adds = (adds | (removes & (k <= least)) | (steps[_REMOVE] & (k == 1))) & (removes | (k < most))

    child = choose(removes, _remove(draws, mother, boldness), mother.moments)
    child = choose(adds, _add(draws, child, mother, boldness, sample, units), child)
    child = choose(crosses, _cross(draws, mother.moments, father.moments), child)
    other = _remodel(draws, mother.model, names)
    child = child._replace(weights=weigh(1 / jnp.sum(child.weights), child.weights))
    return child, jnp.where(steps[_REMODEL], other, mother.model)
