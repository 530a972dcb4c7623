"""The generations on one table, driven from the host so that the range of k can grow."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from tqdm import tqdm

from jaxclust.core import devices, programs, tiling
from jaxclust.core.arrays import blank
from jaxclust.core.loops import UNLIMITED
from jaxclust.core.status import Status
from jaxclust.data import limits
from jaxclust.data.dataset import Dataset
from jaxclust.data.standardizer import Standardizer
from jaxclust.gakrem import evolution, tuning
from jaxclust.gakrem.clock import Clock
from jaxclust.gakrem.problem import (
    DONE,
    FINISHING,
    RESCORING,
    SEEDING,
    GakremConfig,
    Problem,
    Settings,
    State,
    prepare,
)
from jaxclust.gakrem.scoring import Record, Scorer
from jaxclust.mixture.parameters import Mixture, to_users
from jaxclust.mixture.streaming import on_device


class Range(NamedTuple):
    """The values of k that are searched now, and the cap that they may grow to."""

    least: int
    top: int
    cap: int | None

    @classmethod
    def first(cls, least: int, cap: int | None, n_rows: int) -> "Range":
        """That of the first generations."""
        top = max(tuning.FIRST_RANGE if cap is None else tuning.FIRST_RANGE_UNDER_CAP, 2 * least)
        return cls(least, min(top, cap or top, n_rows), cap)

    @property
    def n_slots(self) -> int:
        """Rounded, so that similar searches share a program."""
        return tiling.round_up(self.top, tuning.FIRST_RANGE if self.cap is None else 4)


class Result(NamedTuple):
    """What a search has found, in float64 and in the user's units."""

    mixture: Mixture
    status: Status
    table: Record
    history: Record
    scorer: Scorer

    @property
    def is_usable(self) -> bool:
        """Whether there is a mixture at all."""
        return self.status in (Status.CONVERGED, Status.UNFINISHED)


def _widened(state: State, empty: State) -> State:
    """Carry a state over into one with more slots, and seed the new range next."""

    def carry(old: Any, new: np.ndarray) -> np.ndarray:
        new = new.copy()
        new[tuple(slice(size) for size in old.shape)] = old
        return new

    axes = devices.to_host(state.evolution.population.members.em.axes)
    state = jax.tree.map(carry, devices.to_host(state), empty)
    if axes is not None:
        # Children inherit axes slot by slot, and some models need the same ones in every slot.
        state.evolution.population.members.em.axes[:, axes.shape[1] :] = axes[:, :1]
    return state._replace(phase=empty.phase, n_seedings=empty.n_seedings)


def carry_over(state: State, change: Standardizer, gain: float) -> State:
    """Take a state to other rows, where the next generation scores every member again.

    ``change`` leads from the old units to the new ones, and adds ``gain`` to a log-likelihood.
    """
    state = devices.to_host(state)
    population, old = state.evolution.population, state.evolution.population.members.em
    statistics = on_device(to_users(old.statistics, change))
    em = old._replace(statistics=statistics, n_steps=0 * old.n_steps, n_collapses=0 * old.n_steps)
    population = population._replace(members=population.members._replace(em=em))
    return state._replace(
        evolution=state.evolution._replace(population=population),
        phase=blank((), value=RESCORING),
        table=jax.tree.map(np.zeros_like, state.table),
        history=state.history.shifted(float(gain)),
    )


class Generations:
    """A search on rows in memory, whose range of k doubles while the leader is near its top."""

    def __init__(
        self,
        key: jax.Array,
        data: Dataset,
        standardizer: Standardizer | None,
        config: GakremConfig,
        searched: Range,
        patience: int | None,
        is_sample: bool,
    ) -> None:
        self.standardizer = standardizer or data.standardizer(config.family.is_round)
        self.table, self._mesh, self._patience = data.table(self.standardizer), data.mesh, patience
        found = limits.measure(
            self.table, config.family.has_correlations, tuning.FEW_ROWS, data.mesh
        )
        self.limits, shares = devices.to_host((found, self.table.observed_shares))
        self.log_volume = float(self.standardizer.log_volume(shares))
        self._prepare = functools.partial(
            prepare, key, self.table, self.limits, is_sample, mesh=data.mesh
        )
        self._first, self._most = config, min(searched.cap or UNLIMITED, data.n_present)
        self._set_range(searched)

    def _set_range(self, searched: Range) -> None:
        first, n_slots, d = self._first, searched.n_slots, len(self.limits.grid)
        first.family.check_memory(2 * first.population_size, n_slots, d, self.table.backend)
        self.searched, self.config = searched, dataclasses.replace(first, n_slots=n_slots)
        settings = Settings.checked(searched.least, searched.top, self._patience)
        # They go to the device once, and not with both programs of every generation.
        self._settings = jax.device_put(settings) if self._mesh is None else settings
        self.problem: Any = None

    def _prepared(self) -> Problem:
        first, problem = self._first, self._prepare(config=self.config.for_variation)
        if first.algorithm.has_genes and self.config != first:
            return problem._replace(sample=self._prepare(config=first.for_variation).sample)
        return problem

    def blank_state(self) -> State:
        """The state before the first generation."""
        return evolution.init(len(self.limits.grid), self.limits.grid.dtype, self.config)

    def take_over(self, last: "Generations", state: State) -> State:
        """The state that a search on other rows ended in, ready to go on here."""
        old, new = last.standardizer, self.standardizer
        change = Standardizer(new.transform(old.origin), old.scale / new.scale)
        return carry_over(state, change, self.log_volume - last.log_volume)

    def _step(self, state: State, n_rounds: np.int32) -> State:
        settings = self._settings
        if n_rounds != UNLIMITED:
            settings = settings._replace(max_rounds=n_rounds)

        def on(problem: Problem) -> tuple[Problem, State]:
            return problem, evolution.step(state, problem, settings, self.config, self._mesh)

        if self.problem is not None:
            return on(self.problem)[1]
        self.problem, after = programs.together(lambda: on(self._prepared()))
        return after

    def run(self, state: State, clock: Clock, bar: tqdm) -> Iterator[State]:
        """The state after each generation, until nothing improves."""
        clock.calibrate(functools.partial(self._step, state))
        while (phase := int(devices.to_host(state.phase))) != DONE:
            state = self._step(state, clock.rounds(phase == FINISHING))
            phase, generation, sizes = devices.to_host(
                (state.phase, state.evolution.generation, state.history.n_components)
            )
            leaders, top = sizes[:generation][-2:], self.searched.top
            bar.set_postfix_str(f"best k = {leaders[-1]}, searching up to {top}", refresh=False)
            bar.update()
            is_open = phase not in (SEEDING, DONE) and generation < self.config.max_generations
            # Widening compiles, so a leader has to stay near the top for two generations.
            widens = is_open and top < self._most and leaders.min() >= top - max(2, top // 8)
            if (widens or phase not in (FINISHING, DONE)) and clock.is_up(to_compile=widens):
                state = state._replace(phase=blank((), value=FINISHING))
            elif widens:
                self._set_range(self.searched._replace(top=min(2 * top, self._most)))
                state = _widened(state, self.blank_state())
                clock.calibrate(functools.partial(self._step, state))
            yield state

    def scorer(self, total_weight: float, copies: Any) -> Scorer:
        """What scores records on the host."""
        sizes = (len(self.limits.grid), np.float64(total_weight), np.float64(copies))
        return Scorer(self.config.criterion, self.config.family, *sizes)

    def result(self, state: State, total_weight: float) -> Result:
        """What a state on the host has found on this table, scored for rows of this weight."""

        def reported(records: Record) -> Record:
            found = tiling.take(records, records.n_components > 0)
            found = jax.tree.map(lambda a: a.astype(float) if a.dtype.kind == "f" else a, found)
            return found.shifted(-self.log_volume)

        winner, cost = evolution.leader(state), state.evolution.population.costs[0]
        with np.errstate(invalid="ignore"):
            return Result(
                to_users(tiling.take(winner.mixture, 0), self.standardizer),
                Status(int(evolution.status(winner, cost, self.limits))),
                reported(state.table),
                reported(state.history),
                self.scorer(total_weight, self.limits.copies),
            )
