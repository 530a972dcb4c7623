"""Rows with missing cells: the E-step from what each component expects those cells to be.

A family completes the rows (``Family.complete``). Its components are laid out ``[k, block]``.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxclust.core.arrays import product, weigh
from jaxclust.core.tiling import Tiles, fold
from jaxclust.mixture.covariance import unobserved
from jaxclust.mixture.expectation import Expectation, mean_scores, swap, to_statistics, weigh_rows
from jaxclust.mixture.parameters import Components


class Completion(NamedTuple):
    """A tile as each component sees it.

    Attributes:
        logits: The weighted log-densities of the observed cells.
        deviations: The completed rows less the means.
        conditional_covariance: Maps responsibilities to their sum of the missing cells'
            covariances, given the observed ones.
    """

    logits: Float[Array, "k block rows"]
    deviations: Float[Array, "k block d rows"]
    conditional_covariance: Callable[[Array], Array]


def gaps_of(
    components: Components, tile: Any
) -> tuple[Array, Array, Callable[[Completion], Completion]]:
    """The observed cells less the means, the cells to complete, and what finishes a completion.

    A row without any cell, such as padding, needs no algebra: it is the same to all components.
    So it is left out of the mask, and the last result puts it right.
    """
    weights, means, covariances = components.mixture
    deviations = jnp.where(tile.observed[None, None], tile.values[None, None] - means[..., None], 0)
    is_blank = ~jnp.any(tile.observed, axis=0)

    def finish(found: Completion) -> Completion:
        prior = jnp.log(jnp.maximum(weights, jnp.finfo(weights.dtype).tiny))
        prior = jnp.where(weights > 0, prior, components.log_peaks)[..., None]

        def conditional_covariance(responsibilities: Array) -> Array:
            blank = jnp.sum(jnp.where(is_blank[None, None], responsibilities, 0), axis=-1)
            return found.conditional_covariance(responsibilities) + weigh(blank, covariances)

        logits = jnp.where(is_blank[None, None], prior, found.logits)
        return Completion(logits, found.deviations, conditional_covariance)

    return deviations, ~tile.observed & ~is_blank[None], finish


def e_step(complete: Callable[..., Any], components: Components, rows: Tiles) -> Expectation:
    """Score a block ``[candidate, component]`` by its family's ``complete``."""
    components = swap(components)
    subscripts = "kbit,kbit->kbi" if components.mixture.is_diagonal else "kbit,kbjt->kbij"

    def sums_of(tile: Any) -> tuple:
        def gather(found: Completion) -> tuple:
            responsibilities, scores = weigh_rows(found.logits, tile.weights, components.discounts)
            weighted = responsibilities[:, :, None] * found.deviations
            seconds = product(subscripts, weighted, found.deviations)
            seconds += found.conditional_covariance(responsibilities)
            sums = (jnp.sum(responsibilities, axis=-1), jnp.sum(weighted, axis=-1), seconds)
            return sums, scores, unobserved.cover(responsibilities, *tile)

        return complete(gather, components, tile)

    (counts, firsts, seconds), scores, coverage = fold(sums_of, rows)
    statistics = to_statistics(counts, firsts, seconds, components.mixture.means)
    likelihood, uncertainty, penalty = mean_scores(scores)
    return Expectation(statistics, likelihood, uncertainty, penalty, coverage)
