"""The E-step for components that share one covariance, whose cost hardly grows with k."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from jaxclust.core import distances
from jaxclust.core.arrays import product, ratio
from jaxclust.core.tiling import Rows, fold
from jaxclust.mixture.factor import Factored
from jaxclust.mixture.parameters import Mixture, weigh
from jaxclust.mixture.shares import Expectation, share_rows, swap


def _logits(factored: Factored) -> Callable[[Array], Array]:
    """Prepare the map from a tile to weighted log-densities. It whitens each row once."""
    whiteners, heights = factored.whiteners[0], factored.log_heights[..., None]
    centres = product("bij,kbj->ikb", whiteners, factored.mixture.means)[..., None]

    def logits(x: Array) -> Array:
        whitened = product("ibj,jt->ibt", jnp.swapaxes(whiteners, 0, 1), x)
        return heights - 0.5 * distances.squared(centres, whitened[:, None])

    return logits


def expect(factored: Factored, rows: Rows) -> Expectation:
    """Every component gets the pooled covariance, which takes one product for all of them.

    A row's scatter about the means is that about its own blend of them, plus the blend's about
    the means. Neither cancels.
    """
    # An unused slot holds no real whitener.
    heaviest = jnp.argmax(factored.mixture.weights, axis=1)
    whiteners = factored.whiteners[jnp.arange(len(heaviest)), heaviest]
    factored = swap(factored)
    factored = factored._replace(whiteners=jnp.broadcast_to(whiteners, factored.whiteners.shape))
    logits, means = _logits(factored), swap(factored.mixture.means)

    def statistics(tile: tuple[Array, Array]) -> tuple:
        x, weights = tile
        shares, scores = share_rows(logits(x), weights, factored.discounts)
        shares, weights = swap(shares), jnp.atleast_2d(weights)[:, None]
        blend = ratio(shares, weights)
        residuals = x[None] - product("bki,bkt->bit", means, blend)
        scatter = product("bit,bjt->bij", residuals * weights, residuals)
        overlaps, firsts = (product("bkt,blt->bkl", shares, a) for a in (blend, residuals))
        return overlaps, firsts, scatter, scores

    overlaps, firsts, scatter, scores = fold(statistics, rows)
    counts, gaps = jnp.sum(overlaps, axis=-1), means[:, :, None] - means[:, None]
    pulls = weigh(overlaps, gaps)
    firsts -= jnp.sum(pulls, axis=2)
    shifts = ratio(firsts, counts[..., None])
    scatter += product("bkli,bklj->bij", pulls, gaps) / 2 - product("bki,bkj->bij", firsts, shifts)
    total = jnp.sum(counts, axis=1)
    covariance = (scatter + jnp.swapaxes(scatter, 1, 2)) / (2 * total[:, None, None])
    covariances = jnp.broadcast_to(covariance[:, None], (*means.shape, means.shape[-1]))
    moments = Mixture(counts / total[:, None], means + shifts, covariances)
    return Expectation(moments, *(score / total for score in scores))
