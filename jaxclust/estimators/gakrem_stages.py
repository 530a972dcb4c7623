"""GAKREM from start to end: on a growing sample if the rows are many, and with checkpoints."""

from typing import Any, NamedTuple

import jax
import numpy as np
from tqdm import tqdm

from jaxclust.core import devices
from jaxclust.estimators import gakrem_finish
from jaxclust.estimators.checkpoints import Checkpoint
from jaxclust.estimators.gakrem_loop import Clock, Options, Result, Search
from jaxclust.estimators.rows import samples, sources, tables
from jaxclust.estimators.rows.chunks import Pass
from jaxclust.estimators.rows.samples import Sample
from jaxclust.gakrem import appeal
from jaxclust.gakrem.evolution import State
from jaxclust.gakrem.scoring import Scorer
from jaxclust.mixture import models

_SIZES = (2**13, 2**16, 2**19)
_FEW_ROWS = 2**17
_ROWS_PER_PARAMETER = 4


class Outcome(NamedTuple):
    """A finished search, with its scorer, the top of its range and whether the clock ended it."""

    result: Result
    scorer: Scorer
    max_components: int
    ran_out_of_time: bool


def sample_sizes(X: sources.Rows, n_rows: int, options: Options) -> list[int | None]:
    """The rows of each stage. None is all of them; a last sample is followed by exact passes."""
    design, d = options.design, X.shape[1]
    one = max(models.n_parameters(models.MODELS[name], 1, d) for name in design.names)
    least = max(_ROWS_PER_PARAMETER * one, 16 * options.least)
    if sources.is_streamed(X):
        sizes: list[Any] = sorted({samples.size_for(X, size, least) for size in _SIZES})
    elif n_rows <= _FEW_ROWS or design.published:
        sizes = [None]
    else:
        sizes = [size for size in _SIZES if least <= size < n_rows / 2]
        sizes += [None] * (n_rows <= 2 * _SIZES[-1] or not sizes)
    # Chromosomes index their sample, so the published algorithm keeps to one.
    return sizes[-1:] if design.published else sizes


class _Stages:
    def __init__(
        self, X: sources.Rows, weights: np.ndarray, options: Options, checkpoint: Checkpoint | None
    ) -> None:
        self.X, self.weights, self.options, self.checkpoint = X, weights, options, checkpoint
        self.sizes = sample_sizes(X, int(np.count_nonzero(weights)), options)
        self.clock = Clock(options.max_time)

    def open(self, key: jax.Array, top: int, sample: Sample | None) -> Search:
        """A search on a sample, which claims no more rows than it has, or on all rows."""
        X, weights = self.X, self.weights
        if sample is not None:
            X = sources.take(X, sample.rows)
            weights = sample.weights * min(len(X) / sample.weights.sum(), 1)
        ratio = tables.ratio_for(self.options.design.names)
        table = tables.for_fitting(X, weights, ratio, mesh=self.options.mesh)
        return Search(key, table, self.options, top, self.clock, is_sample=sample is not None)

    def draw(self, key: jax.Array, stage: int, last: Search, state: State) -> Sample | None:
        """A sample that favours the rows which the leader explains badly, or has few of."""
        if (size := self.sizes[stage]) is None:
            return None
        leader = jax.tree.map(lambda a: a[:1], devices.to_host(state.evolution.population.members))
        mixture = jax.tree.map(lambda a: a[0], leader.trial.scored.mixture)
        key = jax.random.fold_in(key, stage)
        return samples.by_appeal(key, self.weights, size, self.rows(last), appeal.of_rows, mixture)

    def rows(self, search: Search) -> Pass:
        return Pass(self.X, search.frame, True, self.options.mesh)

    def resume(self, key: jax.Array) -> tuple[jax.Array, int, Sample | None, Search, State]:
        """Where the search stands: at its start, or where the checkpoint left it."""
        if not (saved := self.checkpoint and self.checkpoint.load()):
            sample = samples.by_weight(key, self.weights, self.sizes[0]) if self.sizes[0] else None
            search = self.open(key, self.options.top, sample)
            return key, 0, sample, search, search.blank_state()
        key, sample = tables.as_key(saved["key"]), saved["sample"] and Sample(*saved["sample"])
        search = self.open(key, saved["top"], sample)
        if saved.get("is_earlier"):
            state = search.migrated(saved["state"])
        else:
            state = jax.tree.unflatten(jax.tree.structure(search.blank_state()), saved["state"])
        return key, saved["stage"], sample, search, state

    def run(self, key: jax.Array, bar: tqdm) -> Outcome:
        key, stage, sample, search, state = self.resume(key)
        while True:
            for state in search.generations(state, bar):  # noqa: B020
                # A search that the clock cut short can go on from before that.
                if self.checkpoint and not self.clock.has_run_out:
                    position = {"stage": stage, "sample": sample, "top": search.top}
                    arrays = {"key": jax.random.key_data(key), "state": jax.tree.leaves(state)}
                    self.checkpoint.save(position | devices.to_host(arrays))
            result, stage = search.result(state), stage + 1
            may_grow = stage < len(self.sizes) and search.may_go_on(state)
            # The first sample is too small to trust, since it was drawn blind.
            if sample is not None and not (may_grow and stage == 1 and result.is_usable):
                on_sample = len(result.mixture[0])
                if result.is_usable:
                    bar.set_postfix_str("finishing on all rows")
                    result = gakrem_finish.run(search, state, self.rows(search), self.weights)
                may_grow &= result.is_usable and len(result.mixture[0]) > on_sample
            if not may_grow or self.clock.has_run_out:
                scorer = search.scorer(self.weights.sum())
                return Outcome(result, scorer, search.top, self.clock.has_run_out)
            sample, last = self.draw(key, stage, search, state), search
            search = self.open(key, last.top, sample)
            state = search.take_over(last, state)


def run(
    key: jax.Array,
    X: sources.Rows,
    weights: np.ndarray,
    options: Options,
    checkpoint: Checkpoint | None,
    progress: bool | None,
) -> Outcome:
    """Search on ever more rows, until all of them want no more components than the sample does."""
    hidden = None if progress is None else not progress
    with tqdm(
        desc="GAKREM", unit=" generations", disable=hidden, delay=0 if progress else 1, leave=False
    ) as bar:
        return _Stages(X, weights, options, checkpoint).run(key, bar)
