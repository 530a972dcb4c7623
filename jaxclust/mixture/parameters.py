"""The parameters of a Gaussian mixture, and the few operations that care how they are stored."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxclust.core.arrays import apply
from jaxclust.core.frame import Table
from jaxclust.core.tiling import choose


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
    def is_diagonal(self) -> bool:
        """Whether ``covariances`` holds variances only."""
        return self.covariances.ndim == self.means.ndim

    @property
    def variances(self) -> Float[Array, "*batch k d"]:
        """The diagonal of each covariance."""
        return self.covariances if self.is_diagonal else diagonal(self.covariances)

    @property
    def n_components(self) -> Array:
        """How many slots are in use."""
        return jnp.sum(self.weights > 0, axis=-1, dtype=jnp.int32)

    def symmetrised(self) -> "Mixture":
        """The same mixture, through which a covariance's gradient comes out symmetric."""
        if self.is_diagonal:
            return self
        return self._replace(covariances=(self.covariances + self.covariances.mT) / 2)


def identity_like(matrices: Array) -> Array:
    """A boolean identity that broadcasts against a batch of matrices."""
    return jnp.expand_dims(jnp.eye(matrices.shape[-2], dtype=bool), range(matrices.ndim - 2))


def diagonal(matrices: Array) -> Array:
    """The diagonal of each matrix, in a form that fuses with its neighbours."""
    return jnp.sum(jnp.where(identity_like(matrices), matrices, 0), axis=-1)


def from_variances(variances: Array, is_diagonal: bool) -> Array:
    """Store variances as covariances."""
    if is_diagonal:
        return variances
    return jnp.where(identity_like(variances[..., None]), variances[..., None], 0)


def widen(mixture: Mixture, variances: Array) -> Mixture:
    """Add to the diagonal of each covariance."""
    added = from_variances(variances, mixture.is_diagonal)
    return mixture._replace(covariances=mixture.covariances + added)


def outer(left: Array, right: Array, is_diagonal: bool) -> Array:
    """The outer products of two batches of vectors, stored as covariances are."""
    return left * right if is_diagonal else left[..., :, None] * right[..., None, :]


def times(matrices: Array, vectors: Array, is_diagonal: bool) -> Array:
    """Multiply vectors by matrices that are stored as covariances are."""
    return matrices * vectors if is_diagonal else apply(matrices, vectors)


def weigh(factors: Array, array: Array) -> Array:
    """Multiply ``array`` by ``factors`` on its leading axes."""
    return jnp.expand_dims(factors, range(factors.ndim, array.ndim)) * array


def blank_unused(mixture: Mixture) -> Mixture:
    """Put a standard normal in each unused slot, so that whatever it held cannot spread."""
    blank = from_variances(jnp.ones_like(mixture.means), mixture.is_diagonal)
    return choose(
        mixture.weights == 0,
        Mixture(mixture.weights, jnp.zeros_like(mixture.means), blank),
        mixture,
    )


def rescale(mixture: Mixture, scale: Float[Array, " d"], shift: Float[Array, " d"]) -> Mixture:
    """The mixture of ``x * scale + shift``."""
    scale, shift = (jnp.broadcast_to(vector, mixture.means.shape) for vector in (scale, shift))
    covariances = mixture.covariances * outer(scale, scale, mixture.is_diagonal)
    return Mixture(mixture.weights, mixture.means * scale + shift, covariances)


def to_table(mixture: Mixture, table: Table) -> Mixture:
    """A block of mixtures in a table's standardised units. A part that is None stays None."""
    weights, means, covariances = mixture
    scale = table.scale[None, None]
    if means is not None:
        means = (means - table.origin[None, None]) / scale
    if covariances is not None:
        covariances = covariances / outer(scale, scale, covariances.ndim == 3)
    return Mixture(weights, means, covariances)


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
