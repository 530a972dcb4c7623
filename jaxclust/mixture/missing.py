"""Rows with missing cells: their densities, and what each component expects the cells to be.

With precision P, the missing cells M of a row have covariance ``inv(P[M, M])`` and the mean that
makes the completed row most likely. So the work grows with the number of missing cells, not with
the number of columns. Mixtures here are laid out ``[component, candidate]``.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxclust.core.arrays import gram, product
from jaxclust.core.tiling import Rows, fold
from jaxclust.mixture import unobserved
from jaxclust.mixture.factor import Factored
from jaxclust.mixture.shares import Expectation, share_rows, swap, to_moments

T = TypeVar("T")

_WIDTHS = (2, 6, 24)


class Completion(NamedTuple):
    """A tile as each component sees it.

    Attributes:
        logits: The weighted log-densities of the observed cells.
        deviations: The completed rows less the means.
        doubt: Maps shares ``[k, block, rows]`` to their sum of the missing cells' covariances.
    """

    logits: Float[Array, "k block rows"]
    deviations: Float[Array, "k block d rows"]
    doubt: Callable[[Array], Array]


def _along_axes(factored: Factored, deviations: Array, missing: Array) -> Completion:
    roots = factored.whiteners[..., None]
    heights = jnp.log(roots) - 0.5 * jnp.log(2 * jnp.pi)
    lost = jnp.sum(jnp.where(missing[None, None], heights, 0.5 * (deviations * roots) ** 2), axis=2)

    def doubt(shares: Array) -> Array:
        counts = product("kbt,dt->kbd", shares, missing.astype(shares.dtype))
        return counts * factored.mixture.covariances

    return Completion(factored.log_heights[..., None] - lost, deviations, doubt)


def _invert(matrices: Float[Array, "m m k block rows"]) -> tuple[Array, Array]:
    """Positive definite matrices' inverses and log-determinants, by the sweep operator."""
    index = jnp.arange(len(matrices), dtype=jnp.int32).reshape(-1, 1, 1, 1)

    def eliminate(j: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        work, log_determinants = state
        pivot = jnp.maximum(work[j, j], jnp.finfo(work.dtype).eps * matrices[j, j])
        row = jnp.where(index == j, -1, work[j])
        is_crossed = (index == j)[:, None] | (index == j)[None]
        work = jnp.where(is_crossed, 0, work) - row[:, None] * (row / pivot[None])[None]
        return work, log_determinants + jnp.log(pivot)

    state = (matrices, jnp.zeros_like(matrices[0, 0]))
    work, log_determinants = lax.fori_loop(np.int32(0), np.int32(len(matrices)), eliminate, state)
    return -work, log_determinants


def _rotated(factored: Factored, deviations: Array, missing: Array, width: int) -> Completion:
    """For rows with at most ``width`` missing cells."""
    d, dtype = len(missing), deviations.dtype
    turn = jnp.cumsum(missing.astype(jnp.int32), axis=0) - 1
    picks = (turn[None] == jnp.arange(width, dtype=jnp.int32)[:, None, None]) & missing[None]
    where, is_real = jnp.argmax(picks, axis=1), jnp.any(picks, axis=1)

    precisions = gram(factored.whiteners)
    cells = jnp.take(
        precisions.reshape(*precisions.shape[:2], -1), where[:, None] * d + where[None], 2
    )
    spare = jnp.eye(width, dtype=dtype)[..., None]
    parts = jnp.where((is_real[:, None] & is_real[None])[None, None], cells, spare[None, None])
    covariances, log_determinants = _invert(jnp.moveaxis(parts, (2, 3), (0, 1)))

    slopes = product("kbij,kbjt->kbit", precisions, deviations)
    slopes = jnp.where(is_real[None, None], jnp.take_along_axis(slopes, where[None, None], 2), 0)
    shifts = -jnp.sum(covariances * jnp.moveaxis(slopes, 2, 0)[None], axis=1)

    def spread(values: Array) -> Array:
        """From ``[width, ..., rows]`` to ``[d, ..., rows]``, with zeros in the observed cells."""
        shape = (d, *(1,) * (values.ndim - 2), -1)
        taken = jnp.take_along_axis(values, jnp.maximum(turn, 0).reshape(shape), 0, mode="clip")
        return jnp.where(missing.reshape(shape), taken, 0)

    deviations += jnp.moveaxis(spread(shifts), 0, 2)
    squares = jnp.sum(product("kbij,kbjt->kbit", factored.whiteners, deviations) ** 2, axis=2)
    volumes = (
        jnp.sum(missing.astype(dtype), axis=0)[None, None] * jnp.log(2 * jnp.pi) - log_determinants
    )

    def doubt(shares: Array) -> Array:
        halfway = spread(covariances * shares[None, None])
        return product("imkbt,mjt->kbij", halfway, picks.astype(dtype))

    return Completion(factored.log_heights[..., None] + (volumes - squares) / 2, deviations, doubt)


def complete(
    use: Callable[[Completion], T],
    factored: Factored,
    x: Float[Array, "d rows"],
    observed: Bool[Array, "d rows"],
) -> T:
    """Complete a tile, at the cost of its emptiest row, and hand it to ``use``."""
    means = factored.mixture.means[..., None]
    deviations = jnp.where(observed[None, None], x[None, None] - means, 0)
    # A row without any cell, such as padding, needs no algebra: it is the same to all components.
    is_blank = ~jnp.any(observed, axis=0)
    missing = ~observed & ~is_blank[None]

    def finish(found: Completion) -> T:
        weights, _, covariances = factored.mixture
        prior = jnp.log(jnp.maximum(weights, jnp.finfo(weights.dtype).tiny))[..., None]
        prior = jnp.where(weights[..., None] > 0, prior, factored.log_heights[..., None])

        def doubt(shares: Array) -> Array:
            blank = jnp.sum(jnp.where(is_blank[None, None], shares, 0), axis=-1)
            return (
                found.doubt(shares)
                + jnp.expand_dims(blank, range(2, covariances.ndim)) * covariances
            )

        logits = jnp.where(is_blank[None, None], prior, found.logits)
        return use(Completion(logits, found.deviations, doubt))

    if factored.mixture.is_diagonal:
        return finish(_along_axes(factored, deviations, missing))

    def run(width: int) -> T:
        return finish(_rotated(factored, deviations, missing, width))

    most = max(len(x) - 1, 1)
    widths = [width for width in _WIDTHS if 1.5 * width < most] + [most]
    needed = jnp.max(jnp.sum(missing.astype(jnp.int32), axis=0))
    narrowest = jnp.sum(needed > jnp.array(widths, jnp.int32))
    return lax.switch(narrowest, [functools.partial(run, width) for width in widths])


def expect(factored: Factored, rows: Rows) -> Expectation:
    """The E-step for a block ``[candidate, component]``, over tiles that end in a mask."""
    factored = swap(factored)
    subscripts = "kbit,kbit->kbi" if factored.mixture.is_diagonal else "kbit,kbjt->kbij"

    def statistics(tile: tuple[Array, Array, Array]) -> tuple:
        def gather(found: Completion) -> tuple:
            shares, scores = share_rows(found.logits, tile[1], factored.discounts)
            weighted = shares[:, :, None] * found.deviations
            seconds = product(subscripts, weighted, found.deviations) + found.doubt(shares)
            sums = (jnp.sum(shares, axis=-1), jnp.sum(weighted, axis=-1), seconds)
            return sums, scores, unobserved.cover(shares, *tile)

        return complete(gather, factored, tile[0], tile[2])

    (counts, firsts, seconds), scores, coverage = fold(statistics, rows)
    moments = to_moments(counts, firsts, seconds, factored.mixture.means)
    likelihood, uncertainty, penalty = (score / jnp.sum(counts, axis=0) for score in scores)
    return Expectation(moments, likelihood, uncertainty, penalty, coverage)
