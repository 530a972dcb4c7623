"""What every E-step has in common: from log-densities to responsibilities, and on to statistics.

Inside a tile, arrays are laid out ``[component, candidate, row]``. Weights are ``[row]``, or
``[candidate, row]``.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from jaxclust.core.arrays import larger, namespace, product, ratio, reduce_leading, weigh
from jaxclust.core.tiling import Tiles, fold
from jaxclust.data.tables import Tile
from jaxclust.kmeans.lloyd import with_ones
from jaxclust.mixture.matrices import DENSE, DIAGONAL, Storage, storage_of
from jaxclust.mixture.parameters import Statistics

T = TypeVar("T")


class Expectation(NamedTuple):
    """What a pass finds out about each candidate.

    Attributes:
        statistics: Of the rows that each component took.
        log_likelihood: The weighted mean over the rows.
        uncertainty: The weighted mean of ``-ln`` of each row's largest responsibility.
        penalty: What the mean log-likelihood loses when each value is spread over its step.
        coverage: With missing cells, how much of each column the components saw.
    """

    statistics: Statistics
    log_likelihood: Float[Array, " block"]
    uncertainty: Float[Array, " block"]
    penalty: Float[Array, " block"]
    coverage: Any = None


def swap(block: T) -> T:
    """Go between ``[candidate, component]`` and ``[component, candidate]``."""
    return jax.tree.map(lambda a: a.swapaxes(0, 1), block)


def softmax_parts(logits: Float[Array, "k ... rows"]) -> tuple[Array, Array, Array]:
    """The largest logit, the exponentials of the logits less it, and their sum."""
    largest = lax.stop_gradient(reduce_leading(larger, logits))
    exponentials = lax.optimization_barrier(jnp.exp(logits - largest[None]))
    return largest, exponentials, reduce_leading(jnp.add, exponentials)


def weigh_rows(
    logits: Array, weights: Array, discounts: Float[Array, "k block"] | None
) -> tuple[Array, tuple[Array, ...]]:
    """Weighted responsibilities, and each candidate's sums for ``mean_scores``.

    ``discounts`` change the responsibilities and the penalty, and not the other scores.
    """
    largest, exponentials, total = softmax_parts(logits)
    # XLA would redo the sum for each of its uses, but it keeps the result of a division.
    inverse = 1 / total
    uncertainty = -jnp.log(inverse)
    weights = jnp.atleast_2d(weights)
    scores = tuple(jnp.sum(a * weights, -1) for a in (largest + uncertainty, uncertainty))
    penalty = jnp.zeros_like(scores[0])
    if discounts is not None:
        exponentials = exponentials * discounts[..., None]
        inverse = 1 / reduce_leading(jnp.add, exponentials)
        penalty = jnp.sum((jnp.log(inverse) + uncertainty) * weights, -1)
    return exponentials * (weights * inverse)[None], (*scores, penalty, jnp.sum(weights, -1))


def mean_scores(sums: tuple[Array, ...]) -> list[Array]:
    """The scores in ``Expectation``, from the totals of ``weigh_rows``.

    The components' counts add up to the weight too, but a matrix product rounds them by millionths.
    """
    return [score / sums[-1] for score in sums[:-1]]


def to_statistics(counts: Any, firsts: Any, seconds: Any, reference: Any) -> Statistics:
    """Turn ``[k, block]`` sums of the powers of ``x - reference`` into a block of statistics."""
    inverse = ratio(namespace(counts).ones_like(counts), counts)
    shift = weigh(inverse, firsts)
    covariances = weigh(inverse, seconds) - storage_of(seconds, firsts).outer(shift, shift)
    weights = counts / counts.sum(axis=0, keepdims=True)
    return swap(Statistics(weights, reference + shift, covariances))


def _symmetric(seconds: Float[Array, "k block d d"], reference: Array) -> Array:
    """Take the more accurate of each pair of entries, in which only the first factor was centred.

    Its error is that factor's spread times the other's size. Their mean would give a column of
    tied values covariances that its variance cannot carry.
    """
    errors = DENSE.outer(jnp.abs(DENSE.diagonal(seconds)), reference**2)
    mean = (seconds + seconds.mT) / 2
    return jnp.where(errors < errors.mT, seconds, jnp.where(errors > errors.mT, seconds.mT, mean))


def centred_pass(
    responsibilities_of: Callable[[Array, Array], tuple[Array, T]],
    reference: Float[Array, "k block d"],
    rows: Tiles,
    storage: Storage,
) -> tuple[Statistics, T]:
    """The statistics of the rows, as ``responsibilities_of(x, weights)`` divides them.

    They are accurate wherever ``reference`` is near the means. Whatever else the function
    returns is summed.
    """
    reference = lax.stop_gradient(reference)
    by_column = jnp.moveaxis(reference, -1, 0)[..., None]

    def sums_of(tile: Tile) -> tuple[Array, Array, T]:
        x, weights, _ = tile
        responsibilities, extra = lax.optimization_barrier(responsibilities_of(x, weights))
        deviations = x[:, None, None] - by_column
        weighted = responsibilities[None] * deviations
        if storage is DIAGONAL:
            sums = jnp.stack([jnp.sum(weighted, -1), jnp.sum(weighted * deviations, -1)], axis=-1)
        else:
            sums = product("ikbt,ft->ikbf", weighted, with_ones(x))
        return product("kbt,ft->kbf", responsibilities, with_ones(x[:1]))[..., 0], sums, extra

    counts, sums, extra = fold(sums_of, rows)
    sums = jnp.moveaxis(sums, 0, -2)
    firsts = sums[..., 0]
    if storage is DIAGONAL:
        seconds = sums[..., 1]
    else:
        seconds = _symmetric(sums[..., 1:] - storage.outer(firsts, reference), reference)
    return to_statistics(counts, firsts, seconds, reference), extra
