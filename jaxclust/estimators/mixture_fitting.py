"""Fitting a mixture of a given size to a user's rows: at once, or by passes."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxclust import mixture
from jaxclust.core import devices, tiling
from jaxclust.core.status import Status
from jaxclust.estimators.finishing import Finish
from jaxclust.estimators.mixture_base import in_own_frame
from jaxclust.estimators.rows import samples, sources, tables
from jaxclust.estimators.rows.chunks import Pass
from jaxclust.mixture import held, limits, models
from jaxclust.mixture.parameters import Mixture

_SAMPLE_ROWS = 2**17
_ROWS_PER_COMPONENT = 256
# A component has lost its cluster if it has too few rows, and under this share of the mean weight.
_LOST_BELOW = 0.1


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
    return mixture.fit(key, table.X, k, init=init, unit=table.unit, **rows, **options)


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
    winner, rule, origin = devices.to_host(found.solution)
    frame = table.frame.inner(origin, rule.scale)
    finish = Finish(Pass(X, frame, True, mesh), weights, names)
    one = finish.enter(winner, rule)
    finish.score([one])
    while len(one.curve) <= max_steps and (one.gain > tol or not tol):
        finish.step([one])
    status = Status.CONVERGED if tol and one.gain <= tol else Status.UNFINISHED
    finish.score([one], exact=True)
    status = status if np.isfinite(one.curve[-1]) else Status.NOT_FINITE
    return Fitted(one.parts(frame), status, one.curve)


def resume(
    key: jax.Array,
    X: sources.Rows,
    weights: np.ndarray,
    last: Mixture,
    options: dict[str, Any],
    mesh: Any,
) -> Fitted:
    """Go on from the last fit, and seed the components again that end up without a cluster.

    Their seeds are the components of a fresh fit that the others explain worst. They are kept if
    BIC says that they pay, so that a slot stays free for as long as its cluster is absent.
    """
    (k, d), name = last.means.shape, options["covariance_type"]
    n_rows, model = max(weights.sum(), np.count_nonzero(weights)), models.MODELS[name]
    least_weight = min(limits.rows_needed(model, d) / n_rows, _LOST_BELOW / k)
    plain = fit(key, X, weights, k, last, options, mesh)
    is_lost = plain.parts[0] < least_weight
    for flags in held.check_fixed(options["fixed"], last, k, name) or ():
        is_lost &= ~flags
    if not is_lost.any() or not options["max_steps"]:
        return plain
    unset = Mixture._make([None] * 3)
    fresh = fit(key, X, weights, k, unset, options | {"fixed": None}, mesh).parts
    living, frame = in_own_frame(*tiling.take(last, ~is_lost), k)
    places = frame.from_users(fresh)[1].astype(living.means.dtype)
    densities = devices.to_host(mixture.log_prob(living, places))
    seeds = np.lexsort((densities, fresh[0] < least_weight))[: is_lost.sum()]
    start = Mixture._make(map(np.array, last))
    for part, new in zip(start, fresh, strict=True):
        part[is_lost] = new[seeds]
    seeded = fit(key, X, weights, k, start, options, mesh)
    n_more = models.n_parameters(model, 2, d) - models.n_parameters(model, 1, d)
    pays = 2 * n_rows * (seeded.curve[-1] - plain.curve[-1]) > n_more * np.log(n_rows)
    return seeded if pays else plain
