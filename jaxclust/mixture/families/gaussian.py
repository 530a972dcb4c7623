"""Gaussian components, under any of the fourteen covariance models.

The E-step has two forms. In the *raw* one, each row becomes the features ``[1, x, x xᵀ]``. Every
log-density is linear in them, so the pass is two matrix products: coefficients by features gives
the log-densities, and responsibilities by features gives the sufficient statistics. Raw moments
cancel for a component that is tight for its distance from the origin, and such a block takes the
*centred* form, at about twice the cost.
"""

import abc
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxclust.core.arrays import product
from jaxclust.core.tiling import Tiles, fold
from jaxclust.data.limits import Limits
from jaxclust.data.tables import Tile
from jaxclust.kmeans.lloyd import with_ones
from jaxclust.mixture import tuning
from jaxclust.mixture.covariance import constraint, guard, models, ranking
from jaxclust.mixture.covariance.cholesky import factor_above, least_ridge, least_variance
from jaxclust.mixture.covariance.models import IDENTITY, MODELS, VARIABLE
from jaxclust.mixture.expectation import Expectation, mean_scores, swap, to_statistics, weigh_rows
from jaxclust.mixture.families.base import Family, MStepConfig, MStepResult
from jaxclust.mixture.parameters import Components, Mixture, Statistics, blank_unused, widen

# The raw form's relative error in a variance, and its absolute error in a log-density, are about
# the squared whitened distance from the origin times epsilon. This is the most that is allowed.
_RAW_ERROR = 3e-4


class Gaussian(Family):
    """What does not depend on how the covariances are stored."""

    @abc.abstractmethod
    def _products(self, n_columns: int) -> tuple[np.ndarray, np.ndarray, Any]:
        """The pairs of columns that are multiplied, and each covariance entry's pair."""

    @abc.abstractmethod
    def _raw_pays(self, n_components: int, n_columns: int) -> bool:
        """Whether a block has enough components to repay making the features."""

    def _raw_e_step(self, components: Components, precisions: Array, rows: Tiles) -> Expectation:
        components, precisions = swap((components, precisions))
        means, d = components.mixture.means, components.mixture.means.shape[-1]
        left, right, positions = self._products(d)
        linear = self.storage.times(precisions, means)
        constant = components.log_peaks - 0.5 * jnp.sum(linear * means, axis=-1)
        quadratic = precisions[..., left, right] if self.has_correlations else precisions
        quadratic *= np.where(left == right, -0.5, -1).astype(means.dtype)[None, None]
        coefficients = jnp.concatenate([constant[..., None], linear, quadratic], axis=-1)

        def sums_of(tile: Tile) -> tuple[Array, tuple[Array, ...]]:
            # Gathering from [1, x] is quicker than concatenating the three kinds of feature.
            x, each = with_ones(tile.values), np.arange(d + 1)
            features = x[np.r_[0 * each, left + 1]] * x[np.r_[each, right + 1]]
            logits = product("kbf,ft->kbt", coefficients, features)
            responsibilities, scores = weigh_rows(logits, tile.weights, components.discounts)
            if components.mixture.weights.size < len(features):
                # A product runs faster with its longer side first.
                sums = product("ft,ct->fc", features, responsibilities.reshape(-1, x.shape[1]))
                return sums.T.reshape(coefficients.shape), scores
            return product("kbt,ft->kbf", responsibilities, features), scores

        sums, scores = fold(sums_of, rows)
        counts, firsts, seconds = sums[..., 0], sums[..., 1 : 1 + d], sums[..., 1 + d :]
        statistics = to_statistics(counts, firsts, seconds[..., positions], jnp.zeros_like(means))
        return Expectation(statistics, *mean_scores(scores))

    def e_step(
        self, components: Components, rows: Tiles, exact: Array | bool, is_part: bool
    ) -> Expectation:
        mixture = components.mixture
        if exact is True or not self._raw_pays(mixture.weights.size, mixture.means.shape[-1]):
            return self.centred_e_step(components, mixture.means, rows)
        allowed = _RAW_ERROR / jnp.finfo(mixture.means.dtype).eps
        precisions = self.storage.gram(components.precision_cholesky)
        squares = self.storage.diagonal(precisions) * (mixture.means**2 + mixture.variances)
        is_safe = ~jnp.any(jnp.sum(squares, axis=-1) > allowed) & ~jnp.asarray(exact)
        unscored = jnp.zeros_like(mixture.weights[:, 0])
        first = lax.cond(
            is_safe,
            lambda: self._raw_e_step(components, precisions, rows),
            lambda: Expectation(Statistics(*mixture), unscored, unscored, unscored),
        )
        # A component may become tight in this very step. Its raw mean is still a good reference.
        found = first.statistics
        is_safe &= is_part or ~jnp.any(found.means**2 > allowed * found.variances)
        return lax.cond(
            is_safe, lambda: first, lambda: self.centred_e_step(components, found.means, rows)
        )

    def m_step(
        self,
        statistics: Statistics,
        model: Array,
        config: MStepConfig,
        axes: Array | None,
        is_differentiable: bool = False,
    ) -> MStepResult:
        codes, n_sweeps = models.look_up(self.names, model), None
        if is_differentiable:
            iterates = any(MODELS[name].alternates or MODELS[name].turns for name in self.names)
            n_sweeps = tuning.MOST_SWEEPS * iterates
        if config.rounding is not None:
            return MStepResult(
                *guard.m_step(statistics, codes, config.limits, config.units, axes, n_sweeps)
            )
        statistics = blank_unused(statistics)
        added, floor = least_ridge(statistics), jnp.zeros_like(config.units)
        if config.ridge is None:
            # A constant column has no scale of its own, and must not widen a tight sphere.
            is_skipped = (codes.shape == IDENTITY)[:, None] & (config.limits.grid == 0)[None]
            added += jnp.where(is_skipped, 0, config.limits.floor[None])[:, None]
            floor = config.limits.redundant
        statistics = widen(statistics, added)
        mixture, axes = constraint.fit_model(statistics, codes, config.units, axes, n_sweeps)
        if config.ridge is not None:
            mixture = widen(mixture, config.ridge[None, None])
        mixture = blank_unused(mixture)
        components = factor_above(mixture, jnp.maximum(least_variance(mixture), floor[None, None]))
        return MStepResult(components, axes, jnp.zeros_like(model))

    def n_parameters(self, model: Any, n_components: Any, n_columns: int) -> Any:
        return models.n_parameters(models.look_up(self.names, model), n_components, n_columns)

    @property
    def is_round(self) -> bool:
        return all(MODELS[name].shape == IDENTITY for name in self.names)

    @property
    def differences(self) -> np.ndarray:
        codes = np.array([MODELS[name] for name in self.names])
        return np.sum(np.abs(codes[:, None] - codes[None]), axis=-1)

    def has_own_shape(self, model: Array) -> Bool[Array, " block"]:
        return models.look_up(self.names, model).shape == VARIABLE

    def rows_needed(self, model: Any, n_columns: int) -> Any:
        return models.rows_needed(models.look_up(self.names, model), n_columns)

    def is_plausible(self, mixture: Mixture, model: Array, limits: Limits) -> Bool[Array, " block"]:
        """Whether no standard deviation exceeds its column's range. A sphere's may.

        A model that shares volumes or shapes can buy a tight column by stretching another so far.
        """
        is_over = (mixture.variances > limits.spans[None, None]) & (limits.grid > 0)[None, None]
        is_over &= (mixture.weights > 0)[..., None]
        return ~jnp.any(is_over, axis=(1, 2)) | (
            models.look_up(self.names, model).shape == IDENTITY
        )

    def is_too_wide(self, limits: Limits, k: int) -> Array | bool:
        return ranking.is_too_wide(MODELS[self.names[0]], limits, k)

    def head_starts(self, statistics: Statistics, config: MStepConfig) -> Float[Array, " starts"]:
        return ranking.head_starts(statistics, MODELS[self.names[0]], config.limits, config.units)

    def overstatement(
        self, components: Components, uncertainty: Array, config: MStepConfig
    ) -> Float[Array, " block"]:
        mixture, ridge = components.mixture, config.ridge
        added = least_ridge(mixture) + least_variance(mixture)
        added += (config.limits.floor if ridge is None else ridge)[None, None]
        codes = models.look_up(self.names, jnp.zeros(len(uncertainty), jnp.int32))
        added = jnp.minimum(added, mixture.variances)
        return ranking.overstatement(components, uncertainty, codes, config.limits, added)
