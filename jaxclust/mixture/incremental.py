"""Incremental EM: one batch of rows moves a mixture that stands for all the earlier ones."""

from typing import Any

import jax
import numpy as np

from jaxclust.core import devices, tiling
from jaxclust.core.arrays import weigh
from jaxclust.core.programs import compiled
from jaxclust.data import sources
from jaxclust.data.dataset import Dataset
from jaxclust.mixture import fixed, predictions, steps
from jaxclust.mixture.covariance import cholesky
from jaxclust.mixture.driver import Options
from jaxclust.mixture.families.base import Family, MStepConfig
from jaxclust.mixture.parameters import Mixture, Statistics, from_users, widen
from jaxclust.mixture.streaming import StreamedEM, on_device

# A column was constant so far if a batch's mean square about its mean is this many variances.
_SURPRISE = 100


def _mean_squares(X: sources.Source, weights: np.ndarray, columns: np.ndarray, mean: Any) -> Any:
    """The mean squared distance from ``mean`` in the flagged columns, and 0 in the others."""
    squares = np.zeros(len(columns))
    for at, piece in sources.pieces(X) if columns.any() else ():
        cells = devices.to_host(piece[:, columns])[weights[at] > 0] - mean[columns]
        squares[columns] += weights[at][weights[at] > 0] @ np.nan_to_num(cells) ** 2
    return squares / weights.sum()


@compiled()
def _state_of(current: Mixture, earlier: Mixture, family: Family, units: jax.Array) -> Any:
    """A mixture as a step would have left it, with the statistics that ``earlier`` came from."""
    block, behind = tiling.take((current, Statistics(*earlier)), None)
    state = steps.init(widen(behind, -cholesky.least_ridge(behind)), family)
    axes = family.first_axes(Statistics(*block), units)
    return state._replace(components=cholesky.prepare(block), axes=axes, n_steps=state.n_steps + 1)


def update(last: Mixture, n_seen: float, data: Dataset, options: Options) -> tuple[Mixture, float]:
    """The next parameters, and the batch's mean log-likelihood under the last ones."""
    family, ridge, (k, d) = options.family, options.reg_covar or 0.0, last.means.shape
    heaviest, is_common = np.argmax(last.weights), predictions.common_columns(last)
    squares = _mean_squares(data.X, data.weights, is_common, last.means[heaviest])
    # A column that was constant favours no component, but its huge terms would drown the others.
    is_new = squares > _SURPRISE * last.variances[heaviest]
    current, standardizer = predictions.standardised(*widen(last, np.where(is_new, squares, 0)), 0)
    earlier = from_users(widen(last, np.full(d, -ridge)), standardizer)

    flags = options.fixed and fixed.by_step(last, options.fixed, k)
    config = on_device(
        MStepConfig(standardizer.units, None, ridge / standardizer.scale**2, None, flags)
    )
    em = StreamedEM(family.general, config, data, standardizer)
    state = devices.to_host(_state_of(current, on_device(earlier), family, config.units))
    sums, old = em.sums(state.components), state.statistics
    log_likelihood = sums.scores[0, 0] / sums.counts.sum() - em.log_volume
    old_share = n_seen / data.weights.sum() * sums.counts.sum()
    sums = sums._replace(
        counts=sums.counts + old_share * old.weights,
        seconds=sums.seconds + old_share * weigh(old.weights, old.covariances),
    )
    statistics = sums.expectation(state.mixture.means).statistics
    found = em.to_users(em.m_step(state._replace(statistics=statistics)).components)

    # A column that is still constant keeps its floor, which the components would outgrow unevenly.
    moves = ~is_common | (squares != 0)
    means = np.where(moves, found.means, last.means)
    covariances = np.where(last.storage.outer(moves, moves), found.covariances, last.covariances)
    return Mixture._make([found.weights, means, covariances]), float(log_likelihood)
