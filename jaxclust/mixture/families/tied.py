"""Gaussians that share one covariance, whose E-step hardly grows with k."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from jaxclust.core import distances
from jaxclust.core.arrays import product, ratio, weigh
from jaxclust.core.tiling import Tiles, fold
from jaxclust.data.tables import Tile
from jaxclust.mixture.expectation import Expectation, mean_scores, swap, weigh_rows
from jaxclust.mixture.families.base import Family
from jaxclust.mixture.families.dense import DenseGaussian
from jaxclust.mixture.parameters import Components, Statistics

# Up to here, the raw form's two products are quicker.
_FEW_COLUMNS = 8


class TiedGaussian(DenseGaussian):
    """The model EEE."""

    NAMES = ("tied", "EEE")

    @property
    def general(self) -> Family:
        return DenseGaussian(self.names)

    def e_step(
        self, components: Components, rows: Tiles, exact: Array | bool, is_part: bool
    ) -> Expectation:
        if components.mixture.means.shape[-1] <= _FEW_COLUMNS:
            return super().e_step(components, rows, exact, is_part)
        return _pooled_e_step(components, rows)


def _logits(components: Components) -> Callable[[Array], Array]:
    """Prepare the map from a tile to weighted log-densities. It whitens each row once."""
    factors, peaks = components.precision_cholesky[0], components.log_peaks[..., None]
    centres = product("bij,kbj->ikb", factors, components.mixture.means)[..., None]

    def logits(x: Array) -> Array:
        whitened = product("ibj,jt->ibt", jnp.swapaxes(factors, 0, 1), x)
        return peaks - 0.5 * distances.squared(centres, whitened[:, None])

    return logits


def _pooled_e_step(components: Components, rows: Tiles) -> Expectation:
    """Every component gets the pooled covariance, which takes one product for all of them.

    A row's scatter about the means is that about its own blend of them, plus the blend's about
    the means. Neither cancels.
    """
    # An unused slot holds no real factor.
    heaviest = jnp.argmax(components.mixture.weights, axis=1)
    factors = components.precision_cholesky[jnp.arange(len(heaviest)), heaviest]
    components = swap(components)
    components = components._replace(
        precision_cholesky=jnp.broadcast_to(factors, components.precision_cholesky.shape)
    )
    logits, means = _logits(components), swap(components.mixture.means)

    def sums_of(tile: Tile) -> tuple:
        x, weights, _ = tile
        responsibilities, scores = weigh_rows(logits(x), weights, components.discounts)
        responsibilities, weights = swap(responsibilities), jnp.atleast_2d(weights)[:, None]
        blend = ratio(responsibilities, weights)
        residuals = x[None] - product("bki,bkt->bit", means, blend)
        scatter = product("bit,bjt->bij", residuals * weights, residuals)
        overlaps, firsts = (
            product("bkt,blt->bkl", responsibilities, a) for a in (blend, residuals)
        )
        return overlaps, firsts, scatter, scores

    overlaps, firsts, scatter, scores = fold(sums_of, rows)
    counts, gaps = jnp.sum(overlaps, axis=-1), means[:, :, None] - means[:, None]
    pulls = weigh(overlaps, gaps)
    firsts -= jnp.sum(pulls, axis=2)
    shifts = ratio(firsts, counts[..., None])
    scatter += product("bkli,bklj->bij", pulls, gaps) / 2 - product("bki,bkj->bij", firsts, shifts)
    total = jnp.sum(counts, axis=1)
    covariance = (scatter + jnp.swapaxes(scatter, 1, 2)) / (2 * total[:, None, None])
    covariances = jnp.broadcast_to(covariance[:, None], (*means.shape, means.shape[-1]))
    statistics = Statistics(counts / total[:, None], means + shifts, covariances)
    return Expectation(statistics, *mean_scores(scores))
