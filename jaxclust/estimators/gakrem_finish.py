"""The end of a GAKREM search on a sample: its best few members are judged on all rows."""

from typing import Any, cast

import jax
import numpy as np

from jaxclust.core import devices, tiling
from jaxclust.core.status import Status
from jaxclust.estimators.finishing import Finalist, Finish
from jaxclust.estimators.gakrem_loop import Result, Search
from jaxclust.estimators.rows.chunks import Pass
from jaxclust.gakrem.evolution import State
from jaxclust.gakrem.scoring import Record, count_outlying
from jaxclust.mixture.maximisation import Maximum
from jaxclust.mixture.rule import Rule

_N_BEST = 3
_MOST_PASSES = 500
# In mean log-likelihood: the gain of a step at which a finalist has converged.
_TOL = 1e-7
# A finalist is given up when this many steps like its last would not make it the best.
_HORIZON = 10


def _chosen(sizes: np.ndarray, is_alive: np.ndarray) -> list[int]:
    """The best members, and the best with one component fewer, one more and two more."""
    wanted = [is_alive & (sizes == sizes[0] + change) for change in (-1, 1, 2)]
    others = [int(np.argmax(flags)) for flags in wanted if flags.any()]
    return sorted({*np.flatnonzero(is_alive)[:_N_BEST].tolist(), *others})


def _finalists(search: Search, state: State, finish: Finish) -> list[Finalist]:
    members, costs, _ = devices.to_host(state.evolution.population)
    used = members.trial.scored.mixture.weights > 0
    chosen = _chosen(used.sum(axis=1), np.isfinite(costs))[: 1 if search.design.published else None]
    n_slots = min(tiling.round_up(int(used[chosen].sum(axis=1).max()), 2), used.shape[1])

    def enter(member: int) -> Finalist:
        slots = np.argsort(~used[member], kind="stable")[:n_slots]
        scored, axes = tiling.take(
            (members.trial.scored, members.trial.axes), (member, slots[None])
        )
        rule = Rule.guarded(members.model[member], search.problem.scale, search.problem.limits)
        return finish.enter(Maximum(scored, axes, members.trial.n_borrowing[[member]]), rule)

    return list(map(enter, chosen))


def _records(finalists: list[Finalist]) -> Record:
    rows = [
        (
            one.curve[-1] + one.sums.penalty[0],
            one.sums.uncertainty[0],
            np.sum(one.current.factored.mixture.weights > 0),
            one.rule.model,
            one.sums.penalty[0],
            count_outlying(one.current.factored.mixture, cast(Any, one.rule.limits))[0],
        )
        for one in finalists
    ]
    return Record(*map(np.array, zip(*rows, strict=True)))


def run(search: Search, state: State, rows: Pass, weights: np.ndarray) -> Result:
    """Give each finalist passes for as long as it may win. The table holds the finalists alone."""
    scorer, finish = search.scorer(weights.sum()), Finish(rows, weights, search.design.names)
    finalists = _finalists(search, state, finish)

    def costs(steps_ahead: int) -> np.ndarray:
        records = _records(finalists)
        gains = np.array([min(max(one.gain, 0), 1) for one in finalists])
        records = records._replace(log_likelihood=records.log_likelihood + steps_ahead * gains)
        found = scorer.cost(records)
        return np.where(np.isnan(found), np.inf, found)

    finish.score(finalists)
    for _ in range(_MOST_PASSES):
        contends = costs(_HORIZON) <= costs(0).min()
        running = [
            one for one, may in zip(finalists, contends, strict=True) if may and one.gain > _TOL
        ]
        if not running or search.clock.is_over():
            break
        finish.step(running)
    winner = finalists[best := int(np.argmin(costs(0)))]
    status = Status.UNFINISHED if winner.gain > _TOL else Status.CONVERGED
    finish.score([winner], exact=True)
    table = _records(finalists)
    return Result.of(
        winner.parts(rows.frame),
        status if np.isfinite(winner.curve[-1]) else Status.NOT_FINITE,
        tiling.take(table, np.lexsort((table.n_components, table.model))),
        jax.tree.map(
            lambda old, new: np.append(old[:-1], new[best]), search.result(state).history, table
        ),
    )
