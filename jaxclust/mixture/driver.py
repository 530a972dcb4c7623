"""A mixture of a given size for a user's rows: at once in memory, or on a sample and by passes."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxclust.core import devices, loops, programs, tiling
from jaxclust.core.status import Status
from jaxclust.data import samples, sources
from jaxclust.data.dataset import Dataset
from jaxclust.mixture import distribution, fitting, fixed, predictions, streaming, tuning
from jaxclust.mixture.families.base import Family
from jaxclust.mixture.fitting import FitConfig, Settings
from jaxclust.mixture.parameters import Mixture, from_users, to_users
from jaxclust.mixture.steps import EMState


class Options(NamedTuple):
    """A user's checked options, as in ``mixture.fit``. ``fixed`` has a flag for each component."""

    k: int
    family: Family
    n_init: int
    seeding: str
    fixed: Mixture | None
    reg_covar: float | None
    max_steps: Any
    tol: float


class Fitted(NamedTuple):
    """A mixture in the user's units, and its mean log-likelihood at the start and each step."""

    mixture: Mixture
    status: Status
    curve: list[float]


def fit(key: jax.Array, data: Dataset, start: Mixture, options: Options) -> Fitted:
    """Fit the rows from a start, in which any part may be None."""
    k, family, n_init, seeding, flags, reg_covar, max_steps, tol = options
    settings = Settings(start, fixed.by_step(start, flags, k), reg_covar, max_steps, tol)
    config = FitConfig.checked(k, data.X.shape[1], family, n_init, seeding, settings, data.backend)
    some, n_steps = data, max_steps
    if data.is_streamed:
        size = data.sample_size(tuning.STREAM_ROWS, tuning.STREAM_ROWS_PER_COMPONENT * k)
        some = data.take(*samples.by_weight(key, data.weights, size))
        # Given means are a start for EM on all rows.
        n_steps = max_steps if start.means is None else 0 * max_steps
    standardizer = some.standardizer(family.is_round)
    table = some.table(standardizer, wide=False)
    m_config = devices.to_host(settings.m_step_config(table, standardizer, config, data.mesh))
    given = streaming.on_device(from_users(start, standardizer))
    found = programs.together(
        lambda: fitting.search(key, table, m_config, given, n_steps, tol, config, data.mesh)
    )
    state, last, status, history = devices.to_host(found)
    curve = np.append(history[: state.n_steps[0] - 1], last).astype(np.float64)
    curve -= standardizer.log_volume(devices.to_host(table.observed_shares))
    if data.is_streamed and status != Status.NOT_FINITE:
        em = streaming.StreamedEM(family, m_config, data, standardizer)
        state, curve = _on_all_rows(
            em, streaming.restarted(state), options, sources.has_gaps(data.X)
        )
        status = state.status(state.has_converged(tol))[0]
    mixture = to_users(tiling.take(state.mixture, 0), standardizer)
    return Fitted(mixture, Status(int(status)), curve.tolist())


def _on_all_rows(
    em: streaming.StreamedEM, state: EMState, options: Options, has_gaps: bool
) -> tuple[EMState, np.ndarray]:
    curve = []

    def step(current: EMState) -> EMState:
        after = em.ascend(current, has_gaps)
        curve.append(after.log_likelihood[0])
        return after

    state = loops.iterate(state, step, lambda one: one.is_running(options.tol, options.max_steps))
    curve[-1] = em.e_step(state.components, state.model, exact=True).log_likelihood[0]
    return state, np.array(curve) - em.log_volume


def resume(key: jax.Array, data: Dataset, last: Mixture, options: Options) -> Fitted:
    """Go on from the last fit, and seed the components again that end up without a cluster.

    Their seeds are the components of a fresh fit that the others explain worst. They are kept if
    BIC says that they pay, so that a slot stays free for as long as its cluster is absent.
    """
    (k, d), family, n_rows = last.means.shape, options.family, data.n_rows
    least_weight = min(family.rows_needed(0, d) / n_rows, tuning.LOST_WEIGHT / k)
    plain = fit(key, data, last, options)
    is_lost = plain.mixture.weights < least_weight
    for flags in options.fixed or ():
        is_lost &= ~flags
    if not is_lost.any() or not options.max_steps:
        return plain
    fresh = fit(key, data, fixed.NO_START, options._replace(fixed=None)).mixture
    living, standardizer = predictions.standardised(*tiling.take(last, ~is_lost), k)
    places = standardizer.transform(fresh.means).astype(living.means.dtype)
    densities = devices.to_host(distribution.log_prob(living, places))
    seeds = np.lexsort((densities, fresh.weights < least_weight))[: is_lost.sum()]
    seeded = fit(key, data, tiling.put(last, is_lost, tiling.take(fresh, seeds)), options)
    n_more = family.n_parameters(0, 2, d) - family.n_parameters(0, 1, d)
    pays = 2 * n_rows * (seeded.curve[-1] - plain.curve[-1]) > n_more * np.log(n_rows)
    return seeded if pays else plain
