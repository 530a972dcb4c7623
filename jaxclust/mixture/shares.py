"""What every form of the E-step has in common: from logits to shares, and from sums to moments."""

from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from jaxclust.core.arrays import larger, ratio, reduce_leading
from jaxclust.mixture.parameters import Mixture, outer, weigh

T = TypeVar("T")


class Expectation(NamedTuple):
    """What a pass finds out about each candidate.

    Attributes:
        moments: The weight, mean and free covariance of the rows that each component took.
        log_likelihood: The weighted mean over the rows.
        uncertainty: The weighted mean of ``-ln`` of each row's largest responsibility.
        penalty: What the mean log-likelihood loses when each value is spread over its step.
        coverage: With missing cells, how much of each column the components saw.
    """

    moments: Mixture
    log_likelihood: Float[Array, " block"]
    uncertainty: Float[Array, " block"]
    penalty: Float[Array, " block"]
    coverage: Any = None


def swap(block: T) -> T:
    """Go between ``[candidate, component]`` and ``[component, candidate]``."""
    return jax.tree.map(lambda a: jnp.swapaxes(a, 0, 1), block)


def softmax_parts(logits: Float[Array, "k ... rows"]) -> tuple[Array, Array, Array]:
    """The largest logit, the exponentials of the logits less it, and their sum."""
    largest = lax.stop_gradient(reduce_leading(larger, logits))
    exponentials = lax.optimization_barrier(jnp.exp(logits - largest[None]))
    return largest, exponentials, reduce_leading(jnp.add, exponentials)


def share_rows(
    logits: Array, weights: Array, discounts: Float[Array, "k block"] | None
) -> tuple[Array, tuple[Array, ...]]:
    """Weighted responsibilities, and each candidate's sums of the scores in ``Expectation``.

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
    return exponentials * (weights * inverse)[None], (*scores, penalty)


def to_moments(counts: Array, firsts: Array, seconds: Array, reference: Array) -> Mixture:
    """Turn ``[k, block]`` sums about a reference point into a block of moments."""
    is_diagonal = seconds.ndim == firsts.ndim
    inverse = ratio(jnp.ones_like(counts), counts)
    shift = weigh(inverse, firsts)
    covariances = weigh(inverse, seconds) - outer(shift, shift, is_diagonal)
    weights = counts / jnp.sum(counts, axis=0, keepdims=True)
    return swap(Mixture(weights, reference + shift, covariances))
