"""A form of a mixture in which any numbers are valid, for training by gradient descent."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxclust.core.arrays import gram
from jaxclust.mixture.covariance.cholesky import roots_of
from jaxclust.mixture.matrices import DENSE
from jaxclust.mixture.parameters import Mixture, as_floats, blank_unused

# Its weight and gradient are exactly 0, and unlike minus infinity it survives weight decay.
_UNUSED = -1e30


class Unconstrained(NamedTuple):
    """A mixture, or a batch of them, as a pytree that an optimiser may change freely.

    A covariance is ``L Lᵀ``, with ``L = diag(exp(log_scales)) (I + tril(couplings, -1))``.

    Attributes:
        logits: The weights are their softmax.
        means: As in ``Mixture``.
        log_scales: The logarithm of each column's spread, given the columns before it.
        couplings: Free of units. Only the entries below the diagonal count. None for variances.
    """

    logits: Float[Array, "*batch k"]
    means: Float[Array, "*batch k d"]
    log_scales: Float[Array, "*batch k d"]
    couplings: Float[Array, "*batch k d d"] | None


def unconstrain(mixture: Mixture) -> Unconstrained:
    """The unconstrained form of a mixture. An unused slot stays unused in training.

    Examples:
        >>> from jaxclust import mixture
        >>> free = mixture.unconstrain(mixture.Mixture([1.0], [[0.0]], [[1.0]]))
        >>> wider = free._replace(log_scales=free.log_scales + 1)
        >>> round(float(mixture.constrain(wider).covariances[0, 0]), 2)
        7.39
    """
    mixture = blank_unused(as_floats(mixture))
    weights, means, covariances = mixture
    logits = jnp.where(weights > 0, jnp.log(jnp.where(weights > 0, weights, 1)), _UNUSED)
    if mixture.is_diagonal:
        return Unconstrained(logits, means, jnp.log(covariances) / 2, None)
    roots = roots_of(mixture)
    scales = DENSE.diagonal(roots)
    return Unconstrained(logits, means, jnp.log(scales), jnp.tril(roots / scales[..., None], -1))


def constrain(free: Unconstrained) -> Mixture:
    """The mixture that an unconstrained form stands for."""
    weights, scales = jax.nn.softmax(free.logits, axis=-1), jnp.exp(free.log_scales)
    if free.couplings is None:
        return Mixture(weights, free.means, scales**2)
    roots = scales[..., None] * jnp.tril(free.couplings, -1) + DENSE.from_diagonal(scales)
    return Mixture(weights, free.means, gram(jnp.swapaxes(roots, -1, -2)))
