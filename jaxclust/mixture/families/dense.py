"""Gaussians with whole covariance matrices."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jaxclust.core.arrays import apply, gram, namespace, product, reduce_leading
from jaxclust.data.tables import Tile
from jaxclust.mixture.covariance.models import MODELS
from jaxclust.mixture.families.gaussian import Gaussian
from jaxclust.mixture.families.missing import Completion, gaps_of
from jaxclust.mixture.matrices import DENSE
from jaxclust.mixture.parameters import Components, Statistics, pooled

T = TypeVar("T")

# A tile is completed at the first of these widths that covers its emptiest row.
_WIDTHS = (2, 6, 24)


class DenseGaussian(Gaussian):
    """All fourteen models."""

    NAMES = tuple(MODELS)
    storage = DENSE

    def log_densities(self, components: Components) -> Callable[[Array], Array]:
        """``ln w + ln det A - ‖A x - A μ‖² / 2 - d ln(2π) / 2``, with the precision Cholesky A."""
        factors, peaks = components.precision_cholesky, components.log_peaks[..., None]
        whitened_means = jnp.moveaxis(apply(factors, components.mixture.means), -1, 0)[..., None]
        factors = jnp.moveaxis(factors, -2, 0)

        def logits(x: Array) -> Array:
            squares = (product("ikbj,jt->ikbt", factors, x) - whitened_means) ** 2
            return lax.optimization_barrier(peaks - 0.5 * reduce_leading(jnp.add, squares))

        return logits

    def _products(self, n_columns: int) -> tuple[np.ndarray, np.ndarray, Any]:
        left, right = np.triu_indices(n_columns)
        positions = np.zeros((n_columns, n_columns), np.int32)
        positions[left, right] = positions[right, left] = np.arange(len(left))
        return left, right, positions

    def _raw_pays(self, n_components: int, n_columns: int) -> bool:
        return 4 * n_components >= n_columns and n_columns <= 128

    def first_axes(self, statistics: Statistics, units: Array | None = None) -> Array | None:
        if not any(MODELS[name].turns for name in self.names):
            return None
        if units is None:
            return DENSE.from_diagonal(namespace(statistics).ones_like(statistics.means))
        return jnp.linalg.eigh(pooled(statistics) * DENSE.outer(units, units)[None, None])[1]

    def complete(self, use: Callable[[Completion], T], components: Components, tile: Tile) -> T:
        deviations, missing, finish = gaps_of(components, tile)

        def run(width: int) -> T:
            return use(finish(_with_few_missing(components, deviations, missing, width)))

        most = max(len(missing) - 1, 1)
        widths = [width for width in _WIDTHS if 1.5 * width < most] + [most]
        needed = jnp.max(jnp.sum(missing.astype(jnp.int32), axis=0))
        narrowest = jnp.sum(needed > jnp.array(widths, jnp.int32))
        return lax.switch(narrowest, [functools.partial(run, width) for width in widths])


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


def _with_few_missing(
    components: Components, deviations: Array, missing: Array, width: int
) -> Completion:
    """Complete rows that have at most ``width`` missing cells.

    With precision P, the missing cells M of a row have covariance ``inv(P[M, M])`` and the mean
    that makes the completed row most likely. So the work grows with the number of missing cells,
    not with the number of columns.
    """
    d, dtype = len(missing), deviations.dtype
    turn = jnp.cumsum(missing.astype(jnp.int32), axis=0) - 1
    picks = (turn[None] == jnp.arange(width, dtype=jnp.int32)[:, None, None]) & missing[None]
    where, is_real = jnp.argmax(picks, axis=1), jnp.any(picks, axis=1)

    precisions = gram(components.precision_cholesky)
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
    squares = jnp.sum(
        product("kbij,kbjt->kbit", components.precision_cholesky, deviations) ** 2, axis=2
    )
    volumes = (
        jnp.sum(missing.astype(dtype), axis=0)[None, None] * jnp.log(2 * jnp.pi) - log_determinants
    )

    def conditional_covariance(responsibilities: Array) -> Array:
        halfway = spread(covariances * responsibilities[None, None])
        return product("imkbt,mjt->kbij", halfway, picks.astype(dtype))

    return Completion(
        components.log_peaks[..., None] + (volumes - squares) / 2,
        deviations,
        conditional_covariance,
    )
