"""Gaussians that lie along the columns' axes, stored as variances."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxclust.core.arrays import product
from jaxclust.data.tables import Tile
from jaxclust.mixture.covariance.models import IDENTITY, MODELS
from jaxclust.mixture.families.gaussian import Gaussian
from jaxclust.mixture.families.missing import Completion, gaps_of
from jaxclust.mixture.parameters import Components

T = TypeVar("T")


class DiagonalGaussian(Gaussian):
    """The six models from EII to VVI."""

    NAMES = tuple(name for name, model in MODELS.items() if model.orientation == IDENTITY)

    def log_densities(self, components: Components) -> Callable[[Array], Array]:
        """``ln w + Σ_j (ln a_j - (a_j (x_j - μ_j))² / 2 - ln(2π) / 2)``, with ``a = 1 / sd``."""
        parts = (components.mixture.means, components.precision_cholesky)
        means, factors = (jnp.moveaxis(a, -1, 0)[..., None] for a in parts)
        peaks = components.log_peaks[..., None]
        return lambda x: peaks - 0.5 * jnp.sum(((x[:, None, None] - means) * factors) ** 2, axis=0)

    def _products(self, n_columns: int) -> tuple[np.ndarray, np.ndarray, Any]:
        return np.arange(n_columns), np.arange(n_columns), slice(None)

    def _raw_pays(self, n_components: int, n_columns: int) -> bool:
        return True

    def complete(self, use: Callable[[Completion], T], components: Components, tile: Tile) -> T:
        deviations, missing, finish = gaps_of(components, tile)
        factors = components.precision_cholesky[..., None]
        peaks = jnp.log(factors) - 0.5 * jnp.log(2 * jnp.pi)
        lost = jnp.sum(jnp.where(missing[None, None], peaks, 0.5 * (deviations * factors) ** 2), 2)

        def conditional_covariance(responsibilities: Array) -> Array:
            counts = product("kbt,dt->kbd", responsibilities, missing.astype(factors.dtype))
            return counts * components.mixture.covariances

        logits = components.log_peaks[..., None] - lost
        return use(finish(Completion(logits, deviations, conditional_covariance)))
