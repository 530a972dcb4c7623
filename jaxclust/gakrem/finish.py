"""The end of a search on a sample: its best few members are judged on all rows."""

import jax
import numpy as np

from jaxclust.core import loops, tiling
from jaxclust.core.status import Status
from jaxclust.data.dataset import Dataset
from jaxclust.gakrem import evaluation, scoring, tuning
from jaxclust.gakrem.clock import Clock
from jaxclust.gakrem.generations import Generations, Result
from jaxclust.gakrem.problem import State
from jaxclust.mixture import families, streaming
from jaxclust.mixture.families.base import MStepConfig
from jaxclust.mixture.steps import EMState
from jaxclust.mixture.tuning import ROUND


def _finalists(state: State, n_best: int) -> EMState:
    """The best members, and beside several, the best with a component fewer, one more, two more."""
    members, costs, _ = state.evolution.population
    em, sizes, is_alive = members.em, members.em.mixture.n_components, np.isfinite(costs)
    wanted = [is_alive & (sizes == sizes[0] + change) for change in (-1, 1, 2) if n_best > 1]
    others = [int(np.argmax(flags)) for flags in wanted if flags.any()]
    em = tiling.take(em, sorted({*np.flatnonzero(is_alive)[:n_best].tolist(), *others}))
    # Unused slots would cost as much in each pass as the others.
    n_slots = tiling.round_up(int(em.mixture.n_components.max()), 2)
    slots = np.argsort(em.mixture.weights == 0, kind="stable")[:, :n_slots]
    parts = tiling.take(em[:3], (np.arange(len(slots))[:, None], slots))
    return streaming.restarted(EMState(*parts, *em[3:]))


def run(search: Generations, state: State, data: Dataset, found: Result, clock: Clock) -> Result:
    """Give each finalist passes for as long as it may win. The table holds the finalists alone."""
    config, standardizer = search.config, search.standardizer
    limits = search.limits.of_all_rows(data.chunks(standardizer), data.weights)
    m_config = MStepConfig.guarded(search.table.units, limits)
    family = families.of(*config.family.names)
    em = streaming.StreamedEM(family, m_config, data, standardizer)
    scorer = search.scorer(data.weights.sum(), limits.copies)
    tol = evaluation.final_tolerance(limits)

    def costs(some: EMState, steps_ahead: int = 0) -> np.ndarray:
        gains = np.where(some.n_steps > 1, some.curve[:, -1] - some.curve[:, -2], 1).clip(0, 1)
        found = scorer.cost(scoring.record(some, limits).shifted(steps_ahead * gains))
        return np.where(some.is_sound & np.isfinite(found), found, np.inf)

    def priority(some: EMState) -> tuple[np.ndarray, np.ndarray]:
        hoped = costs(some, tuning.FINISH_HORIZON)
        is_running = some.is_running(tol, ROUND * tuning.FINAL_ROUNDS)
        wanted = is_running & (hoped <= costs(some).min())
        return wanted & (wanted.any() and not clock.is_over()), hoped

    first = em.step(_finalists(state, config.algorithm.n_finalists))
    last = loops.schedule(first, em.step, priority, len(first.model))
    # Should all have collapsed here, the sample's leader is still the best that is known.
    winner = tiling.take(last, [best := int(np.argmin(costs(last)))])
    is_kept = np.isfinite(costs(last)) | (np.arange(len(last.model)) == best)
    _, *scores, _ = em.e_step(winner.components, winner.model, exact=True)
    table = scoring.record(last, limits)
    table.log_likelihood[best], table.uncertainty[best], table.penalty[best] = np.ravel(scores)
    table = table.shifted(-em.log_volume)
    status = winner._replace(n_collapses=0 * winner.n_steps).status(winner.has_converged(tol))
    history = jax.tree.map(lambda old, new: np.append(old[:-1], new[best]), found.history, table)
    mixture = em.to_users(winner.components)
    return Result(mixture, Status(int(status[0])), tiling.take(table, is_kept), history, scorer)
