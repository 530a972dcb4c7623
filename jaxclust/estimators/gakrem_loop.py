"""Driving a GAKREM search from the host: the range of k, the clock and the progress bar."""

import dataclasses
import math
import time
from typing import Any, NamedTuple, cast

import jax
import numpy as np
from tqdm import tqdm

from jaxclust.core.programs import compiled
from jaxclust.core.race import UNLIMITED
from jaxclust.core.tiling import round_up
from jaxclust.estimators.tables import Padded
from jaxclust.gakrem import evolution, search
from jaxclust.gakrem.evolution import DONE, FINISHING, SEEDING, State
from jaxclust.gakrem.problem import Design, Problem, Settings, prepare

_FIRST_RANGE = 16
_FIRST_RANGE_UNDER_CAP = 64
# The share of max_time that is kept for converging the finalists.
_FINISHING_SHARE = 0.2

# In JAX 0.10, the older CPU emitters compile a third sooner, and their code is as fast.
_OPTIONS = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else None
_prepare, _step, _report = (
    compiled("design", compiler_options=_OPTIONS)(cast(Any, function))
    for function in (prepare, evolution.step, search.report)
)


class Outcome(NamedTuple):
    """A finished search, in NumPy arrays, with the top of its range and why it ended."""

    fit: search.GakremFit
    max_components: int
    n_slots: int
    ran_out_of_time: bool


def first_range(least: int, cap: int | None, n_rows: int) -> int:
    """The largest k of the first generations."""
    top = max(_FIRST_RANGE if cap is None else _FIRST_RANGE_UNDER_CAP, 2 * least)
    return min(top, cap or top, n_rows)


def slots_for(top: int, cap: int | None) -> int:
    """Slots for up to ``top`` components, rounded so that similar searches share a program."""
    return round_up(top, _FIRST_RANGE if cap is None else 4)


def _blank_state(problem: Problem, design: Design) -> State:
    return evolution.init(len(problem.scale), problem.scale.dtype, design)


def _widened(state: State, blank: State) -> State:
    """Carry a state over into one with more slots, and seed the new range next."""

    def carry(old: Any, new: np.ndarray) -> np.ndarray:
        new = new.copy()
        new[tuple(slice(size) for size in old.shape)] = old
        return new

    state = jax.tree.map(carry, jax.device_get(state), blank)
    return state._replace(phase=blank.phase, n_seedings=blank.n_seedings)


class _Clock:
    """Turns the time that is left into rounds of EM, since a generation cannot be interrupted."""

    def __init__(self, max_time: float | None) -> None:
        self._max_time = math.inf if max_time is None else max_time
        self._end = math.inf
        self._round_time = self._compile_time = 0.0

    def calibrate(self, state: State, problem: Problem, settings: Settings, design: Design) -> None:
        """Compile a design's step and time one round of it. The first call starts the clock."""
        if math.isinf(self._max_time):
            return
        moments = [time.monotonic()]
        for n_rounds in (0, 1):
            limited = settings._replace(max_rounds=np.int32(n_rounds))
            jax.block_until_ready(_step(state, problem, limited, design))
            moments.append(time.monotonic())
        self._compile_time, self._round_time = np.diff(moments)
        self._end = min(self._end, moments[1] + self._max_time)

    def _left(self, is_finishing: bool) -> float:
        if math.isinf(self._max_time):
            return math.inf
        return self._end - time.monotonic() - (not is_finishing) * _FINISHING_SHARE * self._max_time

    def rounds(self, is_finishing: bool) -> np.int32:
        """The rounds that the next generation may take: at least one."""
        return np.int32(
            np.clip(self._left(is_finishing) / max(self._round_time, 1e-9), 1, UNLIMITED)
        )

    def is_up(self, *, to_widen: bool = False) -> bool:
        """Whether it is too late for another generation, or for compiling a wider one."""
        return self._left(False) < self._round_time + to_widen * (
            self._compile_time + 3 * self._round_time
        )


def run(
    key: jax.Array,
    table: Padded,
    design: Design,
    settings: Settings,
    *,
    cap: int | None,
    max_time: float | None,
    progress: bool | None,
) -> Outcome:
    """Search until nothing improves, doubling the range of k while the leader is near its top."""
    limit = min(cap or UNLIMITED, int(np.count_nonzero(table.weights)))
    arrays = jax.device_put((table.X, table.weights, table.observed))
    problem = _prepare(key, *arrays, design)
    state = _blank_state(problem, design)
    clock, ran_out = _Clock(max_time), False
    clock.calibrate(state, problem, settings, design)
    hidden = None if progress is None else not progress
    with tqdm(
        desc="GAKREM", unit=" generations", disable=hidden, delay=0 if progress else 1, leave=False
    ) as bar:
        phase = SEEDING
        while phase != DONE:
            settings = settings._replace(max_rounds=clock.rounds(phase == FINISHING))
            state = _step(state, problem, settings, design)
            phase, generation = int(state.phase), int(state.evolution.generation)
            leaders = np.asarray(state.history.n_components)[:generation][-2:]
            top = int(settings.max_components)
            bar.set_postfix_str(f"best k = {leaders[-1]}, searching up to {top}", refresh=False)
            bar.update()
            if phase == DONE:
                continue
            may_go_on = phase != SEEDING and top < limit and generation < design.max_generations
            # Widening compiles, so a leader has to stay near the top for two generations.
            widens = may_go_on and int(leaders.min()) >= top - max(2, top // 8)
            if (widens or phase != FINISHING) and clock.is_up(to_widen=widens):
                phase, ran_out = FINISHING, True
                state = state._replace(phase=np.asarray(FINISHING, np.int32))
            elif widens:
                top = min(2 * top, limit)
                design = dataclasses.replace(design, n_slots=slots_for(top, cap))
                settings = settings._replace(max_components=np.int32(top))
                wider = _prepare(key, *arrays, design)
                # Chromosomes index the sample, so theirs has to stay.
                problem = wider._replace(sample=problem.sample) if design.published else wider
                phase, state = SEEDING, _widened(state, _blank_state(problem, design))
                clock.calibrate(state, problem, settings, design)
    fit = jax.device_get(_report(state, problem, design))
    return Outcome(fit, int(settings.max_components), design.n_slots, ran_out)
