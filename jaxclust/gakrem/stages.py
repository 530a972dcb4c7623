"""A search from start to end: on a growing sample if the rows are many, and with checkpoints."""

import dataclasses
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from jaxclust.core import devices, sampling, tiling
from jaxclust.data import samples
from jaxclust.data.checkpoints import Checkpoint
from jaxclust.data.dataset import Dataset
from jaxclust.data.samples import Sample
from jaxclust.data.standardizer import Standardizer
from jaxclust.gakrem import evolution, finish, importance, migration, tuning
from jaxclust.gakrem.clock import Clock
from jaxclust.gakrem.generations import Generations, Range, Result
from jaxclust.gakrem.problem import GakremConfig, State


def sample_sizes(data: Dataset, config: GakremConfig, least_k: int) -> list[int | None]:
    """The rows of each stage. None is all of them; a last sample is followed by exact passes."""
    family, n_rows, sizes = config.family, data.n_present, tuning.SAMPLE_SIZES
    one = int(np.max(family.n_parameters(np.arange(len(family.names)), 1, data.X.shape[1])))
    least = max(tuning.ROWS_PER_PARAMETER * one, 16 * least_k)
    has_one_stage = config.algorithm.has_genes
    if data.is_streamed:
        found: list[Any] = sorted({data.sample_size(size, least) for size in sizes})
        return found[-1:] if has_one_stage else found
    if n_rows <= tuning.FEW_ROWS or has_one_stage:
        return [None]
    found = [size for size in sizes if least <= size < n_rows / 2]
    return found + [None] * (n_rows <= 2 * sizes[-1] or not found)


@dataclasses.dataclass
class Stages:
    """Searches on ever more rows, until all of them want no more components than a sample does."""

    key: jax.Array
    data: Dataset
    config: GakremConfig
    searched: Range
    patience: int | None
    clock: Clock
    checkpoint: Checkpoint | None

    def _open(self, sample: Sample | None, standardizer: Standardizer | None = None) -> Generations:
        """A search on a sample, which claims no more rows than it has, or on all rows."""
        data = self.data
        if sample is not None:
            share = min(len(sample.rows) / sample.weights.sum(), 1)
            data = data.take(sample.rows, sample.weights * share)
        options = (self.config, self.searched, self.patience, sample is not None)
        return Generations(self.key, data, standardizer, *options)

    def _draw(self, stage: int, size: int, last: Generations, state: State) -> Sample:
        """A sample that favours the rows which the leader explains badly, or has few of."""
        key, rows = jax.random.fold_in(self.key, stage), self.data.chunks(last.standardizer)
        model = (self.config.family, tiling.take(evolution.leader(state).mixture, 0))
        return samples.by_importance(key, self.data.weights, size, rows, importance.of_rows, model)

    def _resume(self, size: int | None) -> tuple[int, Sample | None, Generations, State]:
        """Where the search stands: at its start, or where the checkpoint left it."""
        if not (saved := self.checkpoint and self.checkpoint.load()):
            sample = samples.by_weight(self.key, self.data.weights, size) if size else None
            search = self._open(sample)
            return 0, sample, search, search.blank_state()
        self.key = sampling.as_key(saved["key"])
        sample = saved["sample"] and Sample(*saved["sample"])
        self.searched = self.searched._replace(top=saved["top"])
        if "version" in saved:
            search = self._open(sample)
            return saved["stage"], sample, search, migration.migrated(saved["state"], search)
        search = self._open(sample, Standardizer(*saved["units"]))
        state = jax.tree.unflatten(jax.tree.structure(search.blank_state()), saved["state"])
        return saved["stage"], sample, search, state

    def _save(self, stage: int, sample: Sample | None, search: Generations, state: State) -> None:
        # A search that the clock cut short can go on from before that.
        if self.checkpoint and not self.clock.has_run_out:
            position = {"stage": stage, "sample": sample, "top": search.searched.top}
            arrays = {"key": jax.random.key_data(self.key), "state": jax.tree.leaves(state)}
            self.checkpoint.save(
                position | devices.to_host(arrays | {"units": [*search.standardizer]})
            )

    def run(self, bar: tqdm) -> Result:
        """Search, and leave in ``searched`` the range that it came to."""
        sizes, clock = sample_sizes(self.data, self.config, self.searched.least), self.clock
        stage, sample, search, state = self._resume(sizes[0])
        while True:
            for state in search.run(state, clock, bar):  # noqa: B020
                self._save(stage, sample, search, state)
            state, stage, self.searched = devices.to_host(state), stage + 1, search.searched
            result = search.result(state, self.data.weights.sum())
            may_grow = (
                stage < len(sizes) and state.evolution.generation < self.config.max_generations
            )
            may_grow = may_grow and not clock.is_up(to_compile=True)
            # The first sample is too small to trust, since it was drawn blind.
            if sample is not None and not (may_grow and stage == 1 and result.is_usable):
                on_sample = result.mixture.n_components
                if result.is_usable:
                    bar.set_postfix_str("finishing on all rows")
                    result = finish.run(search, state, self.data, result, clock)
                may_grow = may_grow and result.is_usable and result.mixture.n_components > on_sample
            if not may_grow or clock.has_run_out:
                return result
            size, last = sizes[stage], search
            sample = None if size is None else self._draw(stage, size, last, state)
            search = self._open(sample)
            state = search.take_over(last, state)
