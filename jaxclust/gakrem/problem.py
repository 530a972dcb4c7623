"""What a search is given and what it holds: its choices, its prepared table and its state."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from jaxclust.core import genetic, inputs, loops, tiling
from jaxclust.core.backend import Backend
from jaxclust.core.programs import compiled
from jaxclust.data.limits import Limits
from jaxclust.data.tables import Table
from jaxclust.gakrem import criteria, tuning
from jaxclust.gakrem.scoring import Record, Scorer
from jaxclust.kmeans import seeding
from jaxclust.mixture import starts
from jaxclust.mixture.families.base import Family, MStepConfig
from jaxclust.mixture.steps import EMState

SEEDING, BREEDING, FINISHING, DONE, RESCORING = range(5)

Mutation = Callable[[Array, Any, Array], Any]
"""A user's function of ``(key, parent, rows)``, which returns a child like the parent."""


class Member(NamedTuple):
    """A batch of candidates. ``genes`` are their chromosomes, in an algorithm that has any."""

    em: EMState
    genes: Int[Array, "size k"] | None = None


class State(NamedTuple):
    """A search between two generations.

    Attributes:
        evolution: The population and its counters.
        phase: What the next generation does.
        n_seedings: How many generations of fresh starts the present range of k has had.
        table: The best record for each model and k, flattened. An empty cell has 0 components.
        history: The leader's record after each generation.
    """

    evolution: genetic.State
    phase: Array
    n_seedings: Array
    table: Record
    history: Record


class Algorithm(NamedTuple):
    """The parts that a variant of GAKREM hands to the genetic loop.

    Attributes:
        vary: Makes a generation's children from ``(key, state, problem, settings, config)``.
        rank: From the real, the foreseen and the earlier costs and whether the generation is the
            last, the costs that candidates are ranked by now and are hoped to reach.
        contends: From those two, the best cost so far and the same flag, who gets more steps.
        niches: From members and the configuration, what survivors have to differ in.
        patience: From the leader's k and the configuration, the default ``patience``.
        n_finalists: How many members are converged at the end.
        has_genes: Whether members are indices into the sample, which therefore has to stay.
    """

    vary: Callable[..., Member]
    rank: Callable[[Array, Array, Array, Array], tuple[Array, Array]]
    contends: Callable[[Array, Array, Array, Array], Array]
    niches: Callable[..., Array]
    patience: Callable[..., Any]
    n_finalists: int
    has_genes: bool


@dataclasses.dataclass(frozen=True)
class GakremConfig:
    """The choices that a search is compiled for."""

    n_slots: int
    family: Family
    criterion: criteria.Criterion
    population_size: int
    algorithm: Algorithm
    mutation: Mutation | None
    max_generations: int

    @property
    def for_variation(self) -> "GakremConfig":
        """Without what only selection reads, so that searches share their other programs."""
        return dataclasses.replace(self, criterion=criteria.bic, max_generations=0)

    def plan(self, backend: Backend, shape: tuple[int, ...], has_gaps: bool) -> tiling.Plan:
        """The tiles and blocks for a table of this shape."""
        block = min(backend.gakrem_block, self.population_size)
        if shape[0] >= tuning.FEW_ROWS:
            block = min(block, max(16 * backend.gakrem_block // self.n_slots, 1))
        return self.family.plan(backend, shape, (block, self.n_slots), has_gaps, min_tiles=8)

    def block(self, rows: tiling.Tiles) -> int:
        """How many candidates go through a pass together."""
        n_tiles, d, tile_rows = rows.arrays.values.shape
        has_gaps = rows.arrays.observed is not None
        return self.plan(rows.backend, (n_tiles * tile_rows, d), has_gaps).block

    def simplest_model(self, n_columns: int) -> int:
        """The model that stands in when the rows are too few for any."""
        each = np.arange(len(self.family.names))
        return int(np.argmin(self.family.n_parameters(each, 1, n_columns)))

    def cells(self, candidates: EMState) -> Array:
        """Each candidate's place in the flattened table of k by model."""
        return (candidates.mixture.n_components - 1) * len(self.family.names) + candidates.model


class Settings(NamedTuple):
    """The choices that can change without compiling again.

    Attributes:
        min_components: The least k.
        max_components: The largest k, which the configuration has slots for.
        patience: The generations without progress that end the search; 0 chooses by k.
        max_rounds: The most rounds of EM in one generation, for a caller that watches the clock.
    """

    min_components: Any
    max_components: Any
    patience: Any
    max_rounds: Any

    @classmethod
    def checked(cls, least: Any, most: int, patience: Any) -> "Settings":
        """Make settings from a user's options."""
        return cls(
            inputs.as_count("min_components", least),
            np.int32(most),
            np.int32(0) if patience is None else inputs.as_count("patience", patience),
            np.int32(loops.UNLIMITED),
        )


class Problem(NamedTuple):
    """The standardised table, in every form that a search reads."""

    rows: tiling.Tiles
    sample: Float[Array, "sample d"]
    views: Array
    m_config: MStepConfig
    total_weight: Float[Array, ""]
    key: Array

    @property
    def limits(self) -> Limits:
        """What the table supports."""
        return self.m_config.limits

    def scorer(self, config: GakremConfig) -> Scorer:
        """What scores the records of a search on this table."""
        sizes = (self.sample.shape[1], self.total_weight, self.limits.copies)
        return Scorer(config.criterion, config.family, *sizes)


@compiled("config")
def prepare(
    key: Array, table: Table, limits: Limits, seeds_evenly: Any, config: GakremConfig
) -> Problem:
    """Tile and sample a table. Trailing rows of weight 0 cost no passes.

    ``seeds_evenly`` is for a sample that gives its most telling rows the least weight.
    """
    plan = config.plan(table.backend, table.values.shape, table.observed is not None)
    rows = table._replace(n_used=tiling.n_used(table.weights)).tiles(plan)
    weights = jnp.where(seeds_evenly, jnp.sign(table.weights), table.weights)
    sample, _ = seeding.draw(key, table._replace(weights=weights), 0, config.n_slots)
    views = starts.views(sample, table.units, config.family.storage)
    m_config = MStepConfig.guarded(table.units, limits)
    return Problem(rows, sample, views, m_config, table.total_weight, key)
