"""Fitting a mixture of a given size to a user's rows: at once, by passes, or batch by batch."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxclust import mixture
from jaxclust.core import devices
from jaxclust.core.status import Status
from jaxclust.estimators.finishing import Finish
from jaxclust.estimators.rows import samples, sources, tables
from jaxclust.estimators.rows.chunks import Pass
from jaxclust.mixture import passes
from jaxclust.mixture.parameters import Mixture, from_variances, weigh
from jaxclust.mixture.rule import Rule

_SAMPLE_ROWS = 2**17
_ROWS_PER_COMPONENT = 256


class Fitted(NamedTuple):
    """A mixture in the user's units, and its mean log-likelihood at the start and each step."""

    parts: tuple[np.ndarray, ...]
    status: Status
    curve: list[float]


def _in_memory(
    key: jax.Array, table: tables.Padded, k: int, start: Mixture, options: dict[str, Any], mesh: Any
) -> mixture.MixtureFit:
    if (ridge := options["reg_covar"]) is not None:
        options = options | {"reg_covar": (ridge / table.frame.scale**2).astype(table.X.dtype)}
    init = Mixture(*table.frame.from_users(start))
    rows = {"weights": table.weights, "observed": table.observed, "mesh": mesh}
    return mixture.fit(key, table.X, k, init=init, **rows, **options)


def fit(
    key: jax.Array,
    X: sources.Rows,
    weights: np.ndarray,
    k: int,
    start: Mixture,
    options: dict[str, Any],
    mesh: Any,
) -> Fitted:
    """``mixture.fit`` with these options. Too many rows get it on a sample, and then passes."""
    names, max_steps, tol = [options["covariance_type"]], options["max_steps"], options["tol"]
    layout: dict[str, Any] = {"most_ratio": tables.ratio_for(names), "wide": False, "mesh": mesh}
    if not sources.is_streamed(X):
        table = tables.for_fitting(X, weights, **layout)
        found = _in_memory(key, table, k, start, options, mesh)
        parts, last, status, n_steps, history = devices.to_host(found[:5])
        curve = np.append(history[:n_steps], last).astype(np.float64) - table.log_volume
        return Fitted(table.frame.to_users(parts), Status(int(status)), curve.tolist())

    size = samples.size_for(X, _SAMPLE_ROWS, _ROWS_PER_COMPONENT * k)
    sample = samples.by_weight(key, weights, size)
    table = tables.for_fitting(sources.take(X, sample.rows), sample.weights, **layout)
    # Given means are a start for EM on all rows.
    steps = {"max_steps": max_steps if start.means is None else 0}
    found = _in_memory(key, table, k, start, options | steps, mesh)
    (winner, rule, origin), status = devices.to_host((found.solution, found.status))
    frame = table.frame.inner(origin, rule.scale)
    finish = Finish(Pass(X, frame, True, mesh), weights, names)
    one = finish.enter(winner, rule)
    finish.score([one])
    while len(one.curve) <= max_steps and (one.gain > tol or not tol):
        finish.step([one])
    if status != Status.COLLAPSED:
        status = Status.CONVERGED if tol and one.gain <= tol else Status.UNFINISHED
    finish.score([one], exact=True)
    status = status if np.isfinite(one.curve[-1]) else Status.NOT_FINITE
    return Fitted(one.parts(frame), Status(int(status)), one.curve)


def update(
    current: Mixture,
    n_seen: float,
    rows: Pass,
    weights: np.ndarray,
    model: tuple[str, float, Mixture | None],
) -> tuple[tuple[np.ndarray, ...], float]:
    """One step of incremental EM, in which a standardised mixture stands for the earlier rows.

    ``model`` is its name, its ridge and its fixed parts. Returns the batch's log-likelihood too.
    """
    (name, ridge, fixed), dtype, scale = model, current.means.dtype, rows.frame.scale
    units: Any = (scale / scale.max()).astype(dtype)
    ridges: Any = ridge / scale**2
    rule = Rule(np.zeros((), "i4"), units, None, (ridges * units**2).astype(dtype), fixed)  # type: ignore[arg-type]
    finish = Finish(rows, weights, [name])
    one = finish.enter(passes.take_up(current, units, (name,)), rule)
    finish.score([one])
    new = weights.sum() / (n_seen + weights.sum())
    scatters = current.covariances - from_variances(ridges[None].astype(dtype), current.is_diagonal)
    earlier = (1 - new) * current.weights
    one.sums = one.sums._replace(
        counts=new * one.sums.counts + earlier,
        firsts=new * one.sums.firsts,
        seconds=new * one.sums.seconds + np.asarray(weigh(earlier.astype(dtype), scatters)),
    )
    finish.maximise(one)
    return one.parts(rows.frame), one.curve[0]
