"""Cholesky factors of covariances, with a say over every conditional variance on the way."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jaxclust.mixture.matrices import DENSE, DIAGONAL, identity_like
from jaxclust.mixture.parameters import Components, Mixture, Moments, blank_unused, widen

_FEW_COLUMNS = 24

Column = Callable[[Array], Array]
Repair = Callable[[Array, Column], Array]
"""Maps conditional variances ``[..., k, c]`` to the ones to use. Its second argument cuts the
same c columns out of any ``[..., d]`` array."""


def rounding_noise(mixture: Moments) -> Float[Array, "*batch k d"]:
    """The conditional variance that rounding alone could give a flat component."""
    eps, mixture = jnp.finfo(mixture.means.dtype).eps, lax.stop_gradient(mixture)
    spread, distance = jnp.sqrt(jnp.abs(mixture.variances)), jnp.abs(mixture.means)
    return 8 * eps * spread * (spread + distance) + (4 * eps * distance) ** 2


def least_ridge(mixture: Moments) -> Float[Array, "*batch k d"]:
    """What keeps a singular covariance matrix positive definite through all rounding errors.

    They are those of Cholesky's factorisation, and of the sums that made the matrix.
    """
    if mixture.storage is DIAGONAL:
        return jnp.zeros_like(mixture.means)
    eps, mixture = jnp.finfo(mixture.means.dtype).eps, lax.stop_gradient(mixture)
    spread, d = jnp.sqrt(jnp.abs(mixture.variances)), mixture.means.shape[-1]
    return 2 * eps * spread * (d * spread + d**0.5 * jnp.abs(mixture.means))


def least_variance(mixture: Mixture) -> Float[Array, "*batch k d"]:
    """The least variance that stands clear of the rounding of standardised rows and means."""
    eps = jnp.finfo(mixture.means.dtype).eps
    return (16 * eps) ** 2 * jnp.maximum(lax.stop_gradient(mixture.means) ** 2, 1)


def roots_of(mixture: Mixture) -> Float[Array, "*batch k d d"]:
    """Lower-triangular roots of the covariances. One that rounding made singular gets a ridge."""
    roots = jnp.linalg.cholesky(lax.stop_gradient(mixture.covariances))
    has_failed = ~jnp.all(DENSE.diagonal(roots) > 0, axis=-1, keepdims=True)
    ridge = least_ridge(mixture._replace(means=jnp.zeros_like(mixture.means)))
    return jnp.linalg.cholesky(widen(mixture, jnp.where(has_failed, ridge, 0)).covariances)


def factor(mixture: Mixture, repair: Repair) -> tuple[Components, Array]:
    """Factor each covariance, after adding to its diagonal whatever ``repair`` asks for.

    Returns:
        The repaired mixture, and the conditional variances as they were found.
    """
    if mixture.storage is DIAGONAL:
        variances = repair(mixture.covariances, lambda array: array)
        repaired = mixture._replace(covariances=variances)
        return Components(repaired, lax.rsqrt(variances)), mixture.covariances
    if mixture.means.shape[-1] <= _FEW_COLUMNS:
        return _eliminate(mixture, repair)
    # Large matrices are far quicker in the library, which serves as long as nothing needs repair.
    roots = lax.linalg.cholesky(mixture.covariances, symmetrize_input=False)
    found = DENSE.diagonal(roots) ** 2

    def invert() -> tuple[Components, Array]:
        identity = DENSE.from_diagonal(jnp.ones_like(found))
        inverses = lax.linalg.triangular_solve(roots, identity, left_side=True, lower=True)
        return Components(mixture, inverses), found

    is_sound = jnp.all(repair(found, lambda array: array) == found)
    return lax.cond(is_sound, invert, lambda: _eliminate(mixture, repair))


def _eliminate(mixture: Mixture, repair: Repair) -> tuple[Components, Array]:
    """Cholesky's elimination, whose pivots are each column's variance given the ones before it.

    Unlike LAPACK's, it runs across the batch and cannot fail on a flat component.
    """
    index = lax.broadcasted_iota(jnp.int32, mixture.means.shape, mixture.means.ndim - 1)

    # Left of the pivot, `work` holds the inverse factor; from there on, what is still to be done.
    def eliminate(j: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        work, found, pivots = state

        def column(array: Array, axis: int = -1) -> Array:
            return lax.dynamic_slice_in_dim(
                array, j, 1, axis % array.ndim, allow_negative_indices=False
            )

        row = column(work, -2)[..., 0, :]
        pivot = repair(column(row), column)
        multipliers = jnp.where(index > j, row / pivot, 0)[..., None]
        here = (index == j)[..., None, :]
        work = jnp.where(here, -multipliers, work - multipliers * row[..., None, :])
        return work, jnp.where(index == j, row, found), jnp.where(index == j, pivot, pivots)

    ones = jnp.ones_like(mixture.means)
    state = (mixture.covariances, ones, ones)
    work, found, pivots = lax.fori_loop(np.int32(0), np.int32(index.shape[-1]), eliminate, state)
    inverses = jnp.where(identity_like(work), 1, jnp.tril(work)) * lax.rsqrt(pivots)[..., None]
    return Components(widen(mixture, pivots - found), inverses), found


def factor_above(mixture: Mixture, floor: Array | float) -> Components:
    """Factor a mixture, keeping its conditional variances above ``floor`` and above rounding."""
    least = jnp.maximum(floor, jnp.finfo(mixture.means.dtype).eps * mixture.variances)
    return factor(mixture, lambda found, column: jnp.maximum(found, column(least)))[0]


def prepare(mixture: Mixture) -> Components:
    """Factor standardised mixtures as they are, unless they are singular."""
    return factor_above(blank_unused(mixture), float(jnp.finfo(mixture.means.dtype).eps) ** 2)
