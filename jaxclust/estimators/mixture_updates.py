"""Incremental EM: one batch of rows moves a mixture that stands for all the earlier ones."""

from typing import Any

import numpy as np

from jaxclust.core import devices
from jaxclust.estimators.finishing import Finish
from jaxclust.estimators.mixture_base import common_columns, in_own_frame
from jaxclust.estimators.rows import sources
from jaxclust.estimators.rows.chunks import Pass
from jaxclust.mixture import passes
from jaxclust.mixture.parameters import Mixture
from jaxclust.mixture.rule import Rule

# A column was constant so far if a batch's mean square about its mean is this many variances.
_SURPRISE = 100


def _mean_squares(X: sources.Rows, weights: np.ndarray, columns: np.ndarray, mean: Any) -> Any:
    """The mean squared distance from ``mean`` in the flagged columns, and 0 in the others."""
    squares = np.zeros(len(columns))
    for at, piece in sources.pieces(X) if columns.any() else ():
        cells = devices.to_host(piece[:, columns])[weights[at] > 0] - mean[columns]
        squares[columns] += weights[at][weights[at] > 0] @ np.nan_to_num(cells) ** 2
    return squares / weights.sum()


def update(
    last: Mixture,
    n_seen: float,
    X: sources.Rows,
    weights: np.ndarray,
    model: tuple[str, float, Mixture | None],
    mesh: Any,
) -> tuple[tuple[np.ndarray, ...], float]:
    """The next parameters, and the batch's mean log-likelihood under the last ones.

    ``model`` is the mixture's name, its ridge and its fixed parts.
    """
    name, ridge, fixed = model
    heaviest, is_common = np.argmax(last.weights), common_columns(last)
    identity = np.ones(X.shape[1]) if last.is_diagonal else np.eye(X.shape[1])
    own = last.covariances[heaviest]
    squares = _mean_squares(X, weights, is_common, last.means[heaviest])
    # A column that was constant favours no component, but its huge terms would drown the others.
    is_new = squares > _SURPRISE * (own if last.is_diagonal else np.diag(own))
    widened = last.covariances + identity * np.where(is_new, squares, 0)
    current, frame = in_own_frame(last.weights, last.means, widened, 0)

    dtype, scale = current.means.dtype, frame.scale
    units: Any = (scale / scale.max()).astype(dtype)
    ridges: Any = (ridge / scale.max() ** 2 * np.ones_like(scale)).astype(dtype)
    rule = Rule(np.zeros((), "i4"), units, None, ridges, fixed)  # type: ignore[arg-type]
    finish = Finish(Pass(X, frame, True, mesh), weights, [name])
    one = finish.enter(passes.take_up(current, units, (name,)), rule)
    finish.score([one])

    earlier = Mixture(
        *frame.from_users(last._replace(covariances=last.covariances - identity * ridge))
    )
    earlier = Mixture(*(part.astype(dtype) for part in earlier))
    counts, seconds = devices.to_host(passes.sums_behind(earlier))
    new = weights.sum() / (n_seen + weights.sum())
    one.sums = one.sums._replace(
        counts=new * one.sums.counts + (1 - new) * counts,
        firsts=new * one.sums.firsts,
        seconds=new * one.sums.seconds + (1 - new) * seconds,
    )
    finish.maximise(one)
    parts = one.parts(frame)

    # A column that is still constant keeps its floor, which the components would outgrow unevenly.
    stays = is_common & (squares == 0)
    in_covariances = stays if last.is_diagonal else stays[:, None] | stays
    means = np.where(stays, last.means, parts[1])
    return (parts[0], means, np.where(in_covariances, last.covariances, parts[2])), one.curve[0]
