"""What a search is given: its fixed design, its numeric settings, and the prepared data."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxclust.core import devices, inputs, tiling
from jaxclust.core.frame import standardise
from jaxclust.core.race import UNLIMITED
from jaxclust.gakrem import criteria
from jaxclust.kmeans import seeding
from jaxclust.mixture import expectation, models, starts
from jaxclust.mixture.limits import Limits, measure

MAX_GENERATIONS = 500
_FEW_MODELS = 4
_LARGEST_POPULATION = 2048
_FEW_ROWS = 2**17


def _default_population(n_slots: int, n_columns: int, names: Sequence[str]) -> int:
    if devices.on_cpu():
        return 16 if len(names) <= _FEW_MODELS else 32
    # A generation holds a few dozen copies of each member's covariances.
    numbers = 32 * n_slots * n_columns * (1 if models.axis_aligned(names) else n_columns)
    affordable = devices.free_bytes() // (16 * numbers)
    return 1 << min(max(affordable, 32), _LARGEST_POPULATION).bit_length() - 1


@dataclasses.dataclass(frozen=True)
class Design:
    """The choices that a search is compiled for."""

    n_slots: int
    names: tuple[str, ...]
    criterion: criteria.Criterion
    population_size: int
    published: bool
    max_generations: int
    tile_bytes: int | None

    @classmethod
    def checked(
        cls,
        n_slots: int,
        n_columns: int,
        covariance_type: str | Sequence[str],
        criterion: str | criteria.Criterion,
        population_size: int | None,
        algorithm: str,
        max_generations: int,
        tile_bytes: int | None = None,
    ) -> "Design":
        """Make a design from a user's options."""
        inputs.check_choice("algorithm", algorithm, ("inherit", "published"))
        names = models.check_names(covariance_type, n_columns)
        if population_size is None:
            population_size = _default_population(n_slots, n_columns, names)
        population_size = inputs.check_count("population_size", population_size, 2)
        models.check_memory(names, 2 * population_size, n_slots, n_columns)
        return cls(
            n_slots,
            names,
            criteria.resolve(criterion),
            population_size,
            algorithm == "published",
            inputs.check_count("max_generations", max_generations),
            tile_bytes,
        )

    @property
    def is_diagonal(self) -> bool:
        """Whether the search holds variances only."""
        return models.axis_aligned(self.names)

    @property
    def reviews(self) -> bool:
        """Whether models are too many to meet by chance, so that leaders try each in turn."""
        return not self.published and _FEW_MODELS < len(self.names) <= self.population_size // 2

    def plan(self, shape: tuple[int, ...], has_gaps: bool) -> tiling.Plan:
        """The tiles and blocks for a table of this shape."""
        # Small blocks let the race drop losers early; a GPU would rather be full.
        few = 4 if shape[0] < _FEW_ROWS else min(max(64 // self.n_slots, 1), 4)
        block = min(few, self.population_size) if devices.on_cpu() else self.population_size
        return expectation.plan(
            shape,
            (block, self.n_slots),
            self.is_diagonal,
            has_gaps,
            tile_bytes=self.tile_bytes,
            min_tiles=8,
        )

    def block(self, problem: "Problem") -> int:
        """How many candidates go through a pass together."""
        n_tiles, n_columns, tile_rows = problem.rows.tiles[0].shape
        return self.plan((n_tiles * tile_rows, n_columns), len(problem.rows.tiles) > 2).block


class Settings(NamedTuple):
    """The choices that can change without compiling again.

    Attributes:
        min_components: The least k.
        max_components: The largest k, which the design has slots for.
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
            np.int32(UNLIMITED),
        )


class Problem(NamedTuple):
    """The standardised table, in every form that a search reads."""

    rows: tiling.Rows
    sample: Float[Array, "sample d"]
    views: Array
    limits: Limits
    origin: Float[Array, " d"]
    scale: Float[Array, " d"]
    log_volume: Float[Array, ""]
    total_weight: Float[Array, ""]
    key: Array


def prepare(
    key: Array,
    X: Array,
    weights: Array | None,
    observed: Array | None,
    design: Design,
    seeds_evenly: Any = False,
    unit: Any = 1.0,
) -> Problem:
    """Standardise, measure, tile and sample a table. Trailing rows of weight 0 cost no passes.

    ``seeds_evenly`` is for a sample that gives its most telling rows the least weight. ``unit`` is
    as in ``mixture.fit``.
    """
    table = standardise(X, weights, observed, one_scale=models.are_round(design.names))
    limits = measure(table, design.is_diagonal, _FEW_ROWS, unit)
    rows = tiling.tile(
        table.rows,
        design.plan(X.shape, observed is not None).tile_rows,
        tiling.n_used(table.weights),
    )
    appeal = jnp.where(seeds_evenly, jnp.sign(table.weights), table.weights)
    sample, _ = seeding.draw(key, table._replace(weights=appeal), 0, design.n_slots)
    views = starts.views(sample, limits.units, design.is_diagonal)
    return Problem(
        rows,
        sample,
        views,
        limits,
        table.origin,
        table.scale,
        table.log_volume,
        table.total_weight,
        key,
    )
