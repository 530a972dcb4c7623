"""A mixture's parameters, and the sufficient statistics that an M-step makes them from."""

import math
from typing import Any, NamedTuple, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxclust.core.arrays import lead, namespace, weigh
from jaxclust.core.tiling import choose
from jaxclust.data.standardizer import Standardizer
from jaxclust.mixture.matrices import DIAGONAL, Storage, storage_of


class Mixture(NamedTuple):
    """A Gaussian mixture, or a batch of them on leading axes.

    Attributes:
        weights: ``[..., k]``, summing to 1. A slot of weight 0 is unused.
        means: ``[..., k, d]``.
        covariances: ``[..., k, d, d]``, or variances ``[..., k, d]`` for an axis-aligned model.
    """

    weights: Float[Array, "*batch k"]
    means: Float[Array, "*batch k d"]
    covariances: Float[Array, "*batch k d d"] | Float[Array, "*batch k d"]

    @property
    def storage(self) -> Storage:
        """How ``covariances`` is stored."""
        return storage_of(self.covariances, self.means)

    @property
    def is_diagonal(self) -> bool:
        """Whether ``covariances`` holds variances only."""
        return self.storage is DIAGONAL

    @property
    def variances(self) -> Float[Array, "*batch k d"]:
        """The diagonal of each covariance."""
        return self.storage.diagonal(self.covariances)

    @property
    def n_components(self) -> Array:
        """How many slots are in use."""
        return (self.weights > 0).sum(axis=-1, dtype=np.int32)

    def symmetrised(self) -> "Mixture":
        """The same mixture, through which a covariance's gradient comes out symmetric."""
        if self.is_diagonal:
            return self
        return self._replace(covariances=(self.covariances + self.covariances.mT) / 2)


class Statistics(NamedTuple):
    """The weight, the mean and the covariance of the rows that each component is responsible for.

    They are free of any model, so a candidate can change its model, or split along an axis that
    its model does not see.
    """

    weights: Float[Array, "*batch k"]
    means: Float[Array, "*batch k d"]
    covariances: Float[Array, "*batch k d d"] | Float[Array, "*batch k d"]

    @property
    def storage(self) -> Storage:
        """How ``covariances`` is stored."""
        return storage_of(self.covariances, self.means)

    @property
    def variances(self) -> Float[Array, "*batch k d"]:
        """The diagonal of each covariance."""
        return self.storage.diagonal(self.covariances)


class Components(NamedTuple):
    """A mixture that is ready for an E-step.

    Attributes:
        mixture: Its parameters.
        precision_cholesky: Lower-triangular A with ``A @ covariance @ A.T = I``, stored as the
            covariances are.
        discounts: Factors that an E-step multiplies the components' densities by, or None.
    """

    mixture: Mixture
    precision_cholesky: Array
    discounts: Float[Array, "*batch k"] | None = None

    @property
    def precision_diagonals(self) -> Float[Array, "*batch k d"]:
        """The diagonal of each precision matrix."""
        return self.mixture.storage.gram_diagonal(self.precision_cholesky)

    @property
    def log_determinants(self) -> Float[Array, "*batch k"]:
        """The logarithm of each covariance's determinant."""
        return -2 * jnp.sum(jnp.log(self.mixture.storage.diagonal(self.precision_cholesky)), -1)

    @property
    def log_peaks(self) -> Float[Array, "*batch k"]:
        """The logarithm of each weighted Gaussian's density at its mean."""
        weights, means, _ = self.mixture
        peaks = -0.5 * (self.log_determinants + means.shape[-1] * math.log(math.tau))
        # Finite, so that it can pass through a product and a gradient.
        lowest = jnp.finfo(weights.dtype).min / 4
        return jnp.where(weights == 0, lowest, peaks + jnp.log(jnp.where(weights == 0, 1, weights)))


Moments = TypeVar("Moments", Mixture, Statistics)


def widen(moments: Moments, variances: Any) -> Moments:
    """Add to the diagonal of each covariance."""
    added = moments.storage.from_diagonal(variances)
    return moments._replace(covariances=moments.covariances + added)


def pooled(moments: Moments) -> Array:
    """The weighted mean of a block's covariances, repeated for each component."""
    mean = jnp.sum(weigh(moments.weights, moments.covariances), axis=1, keepdims=True)
    return jnp.broadcast_to(mean, moments.covariances.shape)


def merged(moments: Moments) -> Moments:
    """For each candidate of a block, the one component that has the moments of all together."""
    mean = weigh(moments.weights, moments.means).sum(axis=1, keepdims=True)
    gaps = moments.means - mean
    scatters = moments.covariances + moments.storage.outer(gaps, gaps)
    covariance = weigh(moments.weights, scatters).sum(axis=1, keepdims=True)
    return type(moments)(namespace(mean).ones_like(mean[..., 0]), mean, covariance)


def blank_unused(moments: Moments) -> Moments:
    """Put a standard normal in each unused slot, so that whatever it held cannot spread."""
    identity = moments.storage.from_diagonal(jnp.ones_like(moments.means))
    blank = moments._replace(means=jnp.zeros_like(moments.means), covariances=identity)
    return choose(moments.weights == 0, blank, moments)


def to_users(moments: Moments, standardizer: Standardizer) -> Moments:
    """From standardised units to the user's. On the host, the result is float64."""
    weights, means, covariances = moments
    if namespace(moments, standardizer) is np:
        weights = weights.astype(np.float64)
    scale = lead(standardizer.scale, means)
    covariances = covariances * moments.storage.outer(scale, scale)
    return type(moments)(weights, standardizer.inverse_transform(means), covariances)


def from_users(mixture: Mixture, standardizer: Standardizer, n_batch_axes: int = 0) -> Mixture:
    """From the user's units to standardised ones. A part that is None stays None."""
    weights, means, covariances = mixture
    if covariances is not None:
        scale = standardizer.scale[(None,) * (n_batch_axes + 1)]
        covariances = covariances / storage_of(covariances, scale).outer(scale, scale)
    return Mixture(weights, None if means is None else standardizer.transform(means), covariances)


def as_mixture(mixture: Mixture, dtype: jnp.dtype, n_columns: int | None = None) -> Mixture:
    """Convert a user's mixture to JAX arrays, and check its shapes."""
    weights, means, covariances = (jnp.asarray(part, dtype) for part in mixture)
    if (
        means.ndim < 2
        or weights.shape != means.shape[:-1]
        or covariances.shape not in (means.shape, (*means.shape, means.shape[-1]))
    ):
        raise ValueError(
            "A Mixture holds weights [..., k], means [..., k, d] and covariances [..., k, d, d] or "
            f"[..., k, d], not {weights.shape}, {means.shape} and {covariances.shape}."
        )
    if n_columns not in (None, means.shape[-1]):
        raise ValueError(f"X has {n_columns} columns, but the mixture has {means.shape[-1]}.")
    return Mixture(weights, means, covariances)


def as_floats(mixture: Mixture) -> Mixture:
    """Convert a user's mixture, in the precision of its means."""
    is_double = jnp.asarray(mixture[1]).dtype == jnp.float64
    return as_mixture(mixture, jnp.dtype(jnp.float64 if is_double else jnp.float32))


def as_one_mixture(mixture: Mixture) -> Mixture:
    """Convert a user's mixture that may not be a batch."""
    mixture = as_floats(mixture)
    if mixture.weights.ndim != 1:
        raise ValueError("This takes one mixture; use jax.vmap for a batch.")
    return mixture
