"""Driving a GAKREM search from the host: the range of k, and the clock."""

import dataclasses
import functools
import math
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, cast

import jax
import numpy as np
from tqdm import tqdm

from jaxclust.core import devices
from jaxclust.core.arrays import blank
from jaxclust.core.programs import compiled
from jaxclust.core.race import UNLIMITED
from jaxclust.core.status import Status
from jaxclust.core.tiling import round_up, take
from jaxclust.estimators.rows.tables import Padded
from jaxclust.gakrem import evolution, search
from jaxclust.gakrem.evolution import DONE, FINISHING, SEEDING, State
from jaxclust.gakrem.problem import Design, Problem, Settings, prepare
from jaxclust.gakrem.scoring import Record, Scorer
from jaxclust.mixture import models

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


_carry_over = compiled()(evolution.carry_over)


class Options(NamedTuple):
    """A user's checked options. ``design`` and ``top`` are those of the first generations."""

    design: Design
    least: int
    top: int
    cap: int | None
    patience: int | None
    max_time: float | None
    mesh: Any


class Result(NamedTuple):
    """What a search has found, in float64 and in the user's units."""

    mixture: tuple[np.ndarray, ...]
    status: Status
    table: Record
    history: Record

    @classmethod
    def of(cls, mixture: tuple, status: Status, table: Record, history: Record) -> "Result":
        """With only the components in use, ordered by the first column's mean."""
        order = np.argsort(mixture[1][:, 0], kind="stable")
        return cls(take(mixture, order[mixture[0][order] > 0]), status, table, history)

    @property
    def is_usable(self) -> bool:
        """Whether there is a mixture at all."""
        return self.status in (Status.CONVERGED, Status.UNFINISHED)


def first_range(least: int, cap: int | None, n_rows: int) -> int:
    """The largest k of the first generations."""
    top = max(_FIRST_RANGE if cap is None else _FIRST_RANGE_UNDER_CAP, 2 * least)
    return min(top, cap or top, n_rows)


def slots_for(top: int, cap: int | None) -> int:
    """Slots for up to ``top`` components, rounded so that similar searches share a program."""
    return round_up(top, _FIRST_RANGE if cap is None else 4)


def _widened(state: State, empty: State) -> State:
    """Carry a state over into one with more slots, and seed the new range next."""

    def carry(old: Any, new: np.ndarray) -> np.ndarray:
        new = new.copy()
        new[tuple(slice(size) for size in old.shape)] = old
        return new

    axes = devices.to_host(state.evolution.population.members.trial.axes)
    state = jax.tree.map(carry, devices.to_host(state), empty)
    if axes is not None:
        # Children inherit axes slot by slot, and some models need the same ones in every slot.
        state.evolution.population.members.trial.axes[:, axes.shape[1] :] = axes[:, :1]
    return state._replace(phase=empty.phase, n_seedings=empty.n_seedings)


class Clock:
    """Turns the time that is left into rounds of EM, since a generation cannot be interrupted."""

    def __init__(self, max_time: float | None) -> None:
        self._max_time = math.inf if max_time is None else max_time
        self._end = math.inf
        self._round_time = self._compile_time = 0.0
        self.has_run_out = False

    def calibrate(self, step: Callable[[np.int32], State]) -> None:
        """Compile a step and time one round of it. The first call starts the clock."""
        if math.isinf(self._max_time):
            return
        moments = [time.monotonic()]
        for n_rounds in (0, 1):
            jax.block_until_ready(step(np.int32(n_rounds)))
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

    def is_up(self, *, to_compile: bool = False) -> bool:
        """Whether it is too late for another generation, or for compiling a larger one."""
        needed = self._round_time + to_compile * (self._compile_time + 3 * self._round_time)
        self.has_run_out |= self._left(False) < needed
        return self.has_run_out

    def is_over(self) -> bool:
        """Whether even the time for finishing has gone."""
        self.has_run_out |= (is_over := self._left(True) < 0)
        return is_over


class Search:
    """The generations on one table, whose range of k doubles while the leader is near its top."""

    def __init__(
        self,
        key: jax.Array,
        table: Padded,
        options: Options,
        top: int,
        clock: Clock,
        is_sample: bool,
    ) -> None:
        self._key, self._table, self._options, self._is_sample = key, table, options, is_sample
        self.clock = clock
        self._limit = min(options.cap or UNLIMITED, int(np.count_nonzero(table.weights)))
        self._set_range(top)
        origin, scale, log_volume = devices.to_host(
            (self.problem.origin, self.problem.scale, self.problem.log_volume)
        )
        self.frame = table.frame.inner(origin, scale)
        self._log_volume = table.log_volume + float(log_volume)

    def _prepared(self, design: Design) -> Problem:
        arrays = (self._key, *self._table[:3], design, self._is_sample, self._table.unit)
        return _prepare(*arrays, mesh=self._options.mesh)

    def _set_range(self, top: int) -> None:
        first, n_slots = self._options.design, slots_for(top, self._options.cap)
        models.check_memory(first.names, 2 * first.population_size, n_slots, self._table.X.shape[1])
        self.top, self.design = top, dataclasses.replace(first, n_slots=n_slots)
        self._settings = Settings.checked(self._options.least, top, self._options.patience)
        self.problem = self._prepared(self.design)
        if first.published and self.design != first:
            # Chromosomes index the sample, so theirs has to stay.
            self.problem = self.problem._replace(sample=self._prepared(first).sample)

    def scorer(self, n_rows: float) -> Scorer:
        """What scores this search's records on the host, for rows of this total weight."""
        sizes = (np.float64(n_rows), devices.to_host(self.problem.limits.copies).astype(np.float64))
        return Scorer(self.design.criterion, self.design.names, len(self.frame.scale), *sizes)

    def blank_state(self) -> State:
        """The state before the first generation."""
        return evolution.init(len(self.problem.scale), self.problem.scale.dtype, self.design)

    def take_over(self, last: "Search", state: State) -> State:
        """The state that a search on other rows ended in, ready to go on here."""
        changes = (
            last.frame.scale / self.frame.scale,
            (last.frame.origin - self.frame.origin) / self.frame.scale,
            last._log_volume - self._log_volume,
        )
        changes_there = (np.asarray(change, self.problem.scale.dtype) for change in changes)
        return devices.to_host(_carry_over(devices.to_host(state), *changes_there))

    def migrated(self, leaves: list[np.ndarray]) -> State:
        """A checkpoint of the search's first version, whose members are to be scored again.

        Its records have fewer fields, and widening may have left zeros in its axes.
        """
        empty = self.blank_state()
        paths, structure = jax.tree.flatten_with_path(empty)
        stored, added = iter(leaves), ("penalty", "n_outlying")
        state = jax.tree.unflatten(
            structure,
            [
                leaf if path[-1].name in added else next(stored).astype(leaf.dtype)
                for path, leaf in paths
            ],
        )
        if (axes := state.evolution.population.members.trial.axes) is not None:
            axes[...] = np.eye(axes.shape[-1])
        # Scoring them takes the place of the last generation, and leaves room for a final one.
        generation = np.minimum(state.evolution.generation, self.design.max_generations) - 1
        state = state._replace(evolution=state.evolution._replace(generation=generation))
        return self.take_over(self, state)

    def _step(self, state: State, n_rounds: np.int32) -> State:
        settings = self._settings._replace(max_rounds=n_rounds)
        return _step(state, self.problem, settings, self.design, mesh=self._options.mesh)

    def may_go_on(self, state: State) -> bool:
        """Whether generations and time are left for a search on more rows."""
        generation = int(devices.to_host(state.evolution.generation))
        return generation < self.design.max_generations and not self.clock.is_up(to_compile=True)

    def generations(self, state: State, bar: tqdm) -> Iterator[State]:
        """The state after each generation, until nothing improves."""
        self.clock.calibrate(functools.partial(self._step, state))
        while (phase := int(devices.to_host(state.phase))) != DONE:
            state = self._step(state, self.clock.rounds(phase == FINISHING))
            phase, generation, sizes = devices.to_host(
                (state.phase, state.evolution.generation, state.history.n_components)
            )
            leaders, top = sizes[:generation][-2:], self.top
            bar.set_postfix_str(f"best k = {leaders[-1]}, searching up to {top}", refresh=False)
            bar.update()
            is_open = phase not in (SEEDING, DONE) and generation < self.design.max_generations
            # Widening compiles, so a leader has to stay near the top for two generations.
            widens = is_open and top < self._limit and leaders.min() >= top - max(2, top // 8)
            if (widens or phase not in (FINISHING, DONE)) and self.clock.is_up(to_compile=widens):
                state = state._replace(phase=blank((), value=FINISHING))
            elif widens:
                self._set_range(min(2 * top, self._limit))
                state = _widened(state, self.blank_state())
                self.clock.calibrate(functools.partial(self._step, state))
            yield state

    def result(self, state: State) -> Result:
        """What a state has found on this table."""
        fit = devices.to_host(_report(state, self.problem, self.design, mesh=self._options.mesh))

        def records(scores: search.Scores) -> Record:
            found = Record(*take(scores, scores.n_components > 0)[1:])
            found = jax.tree.map(lambda a: a.astype(float) if a.dtype.kind == "f" else a, found)
            return found._replace(log_likelihood=found.log_likelihood - self._table.log_volume)

        with np.errstate(invalid="ignore"):
            mixture = self._table.frame.to_users(fit.mixture)
        return Result.of(mixture, Status(int(fit.status)), records(fit.table), records(fit.history))
