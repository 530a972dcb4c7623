"""The M-step as a value that a loop is handed: the textbook one, or one that holds some parts."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxclust.core.arrays import ratio
from jaxclust.core.tiling import choose
from jaxclust.mixture.constraint import constrain
from jaxclust.mixture.factor import Factored, factor_above, least_ridge, least_variance
from jaxclust.mixture.limits import Limits
from jaxclust.mixture.models import IDENTITY, Model
from jaxclust.mixture.parameters import Mixture, blank_unused, outer, widen


class Maximum(NamedTuple):
    """A block's next mixtures, their axes, and how many components borrow (see ``guard``)."""

    factored: Factored
    axes: Array | None
    n_borrowing: Array


Maximise = Callable[[Mixture, Array | None], Maximum]
"""From a block's moments and its last axes."""


def prepare(mixture: Mixture) -> Factored:
    """Factor standardised mixtures as they are, unless they are singular."""
    return factor_above(blank_unused(mixture), float(jnp.finfo(mixture.means.dtype).eps) ** 2)


def textbook(
    model: Model,
    scale: Array,
    reg_covar: Any,
    moments: Mixture,
    axes: Array | None,
    n_sweeps: int | None = None,
    limits: Limits | None = None,
) -> Maximum:
    """The plain M-step. ``reg_covar`` is added to each variance in the user's units.

    With ``limits``, variances get a tiny floor that is relative to the table instead.
    """
    moments = blank_unused(moments)
    ridge, floor = least_ridge(moments), jnp.zeros_like(scale)
    if limits is not None:
        # A constant column has no scale of its own, and must not widen a tight sphere.
        is_skipped = (model.shape == IDENTITY)[:, None] & (limits.grid == 0)[None]
        ridge += jnp.where(is_skipped, 0, limits.floor[None])[:, None]
        floor = limits.redundant
    mixture, axes = constrain(widen(moments, ridge), model, scale / jnp.max(scale), axes, n_sweeps)
    if reg_covar is not None:
        mixture = widen(mixture, (reg_covar / scale**2)[None, None])
    mixture = blank_unused(mixture)
    factored = factor_above(mixture, jnp.maximum(least_variance(mixture), floor[None, None]))
    return Maximum(factored, axes, jnp.zeros(len(moments.weights), jnp.int32))


def added_variances(mixture: Mixture, scale: Array, reg_covar: Any, limits: Limits) -> Array:
    """About how much of each variance is what ``textbook`` added to that of the rows."""
    ridge = limits.floor if reg_covar is None else reg_covar / scale**2
    added = least_ridge(mixture) + least_variance(mixture) + ridge[None, None]
    return jnp.minimum(added, mixture.variances)


def holding(
    maximise: Maximise, given: Factored, held: Mixture, moments: Mixture, axes: Array | None
) -> Maximum:
    """An M-step in which the parts that ``held`` flags, ``[block, k]`` each, stay as given."""
    means = choose(held.means, given.mixture.means, moments.means)
    offsets = moments.means - means
    covariances = moments.covariances + outer(offsets, offsets, moments.is_diagonal)
    found = maximise(Mixture(moments.weights, means, covariances), axes)
    kept, free = (
        jnp.where(flags, weights, 0)
        for flags, weights in (
            (held.weights, given.mixture.weights),
            (~held.weights, moments.weights),
        )
    )
    rest = ratio(
        jnp.maximum(1 - jnp.sum(kept, 1, keepdims=True), 0), jnp.sum(free, 1, keepdims=True)
    )
    covariances, whiteners = choose(
        held.covariances,
        (given.mixture.covariances, given.whiteners),
        (found.factored.mixture.covariances, found.factored.whiteners),
    )
    return Maximum(
        Factored(Mixture(kept + free * rest, means, covariances), whiteners),
        found.axes,
        jnp.where(jnp.all(held.covariances, axis=1), 0, found.n_borrowing),
    )
