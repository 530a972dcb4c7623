"""What a search for centroids is given, and how it judges a candidate."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from jaxclust import disparity as disparities
from jaxclust.core import genetic, inputs, tiling
from jaxclust.core.arrays import ratio
from jaxclust.core.backend import Backend
from jaxclust.core.sampling import spread_rows, uniform
from jaxclust.data.standardizer import Standardizer
from jaxclust.data.tables import Tile
from jaxclust.directed import counting
from jaxclust.kmeans import lloyd

MAX_REGIONS = 256
# Scores this close, relative to their size, are equal but for rounding.
_ROUNDING = 1e-6


@dataclasses.dataclass(frozen=True)
class RegionsConfig:
    """The choices that a search is compiled for. ``is_padded`` is as in ``counting.arrange``."""

    method: str
    n_classes: int
    min_regions: int
    max_regions: int
    disparity: disparities.Disparity
    is_padded: bool
    population_size: int = 1
    mutation: Callable | None = None
    refine: bool = False

    @classmethod
    def checked(
        cls, method: str, n_classes: int, least: Any, most: Any, disparity: Any, **options: Any
    ) -> "RegionsConfig":
        """From a user's options."""
        least = inputs.check_count("min_regions", least, 2)
        if (most := inputs.check_count("max_regions", most, least)) > MAX_REGIONS:
            raise ValueError(f"max_regions may be at most {MAX_REGIONS}, not {most}.")
        genetic.check_mutation(options.get("mutation"))
        return cls(method, n_classes, least, most, disparities.resolve(disparity), **options)

    def costs(self, tables: Float[Array, "batch k classes"]) -> Float[Array, " batch"]:
        """Lower is better. Of equal scores the fewer regions win, and too few regions never do."""
        scores = self.disparity(tables)
        if jnp.shape(scores) != tables.shape[:1]:
            raise ValueError(
                f"disparity must map tables {tables.shape} to scores {tables.shape[:1]}, "
                f"not to {jnp.shape(scores)}."
            )
        sizes = jnp.sum((jnp.sum(tables, axis=-1) > 0).astype(scores.dtype), axis=-1)
        costs = sizes * (_ROUNDING * jnp.abs(scores) + 1e-30) - scores
        return jnp.where((sizes >= self.min_regions) & ~jnp.isnan(costs), costs, jnp.inf)


class Labelled(NamedTuple):
    """Standardised rows with their classes.

    Attributes:
        values: Zero wherever a row is absent.
        classes: -1 for an absent row.
        weights: None where every present row counts once.
        class_scale: What each class's counts are multiplied by, if these rows are a sample.
        source: Each row's index in the user's table.
    """

    values: Float[Array, "rows d"]
    classes: Int[Array, " rows"]
    weights: Float[Array, " rows"] | None
    class_scale: Float[Array, " classes"] | None
    source: Int[Array, " rows"]
    backend: Backend

    @property
    def amounts(self) -> Float[Array, " rows"]:
        """How much each row counts."""
        is_present = (self.classes >= 0).astype(self.values.dtype)
        return is_present if self.weights is None else is_present * self.weights

    def lanes(self, block: int, config: RegionsConfig) -> counting.Lanes:
        """The rows, ready for counting blocks of this many candidates."""
        return counting.arrange(
            *self[:3],
            config.n_classes,
            (block, config.max_regions),
            self.backend,
            is_padded=config.is_padded and self.class_scale is None,
        )

    def rescaled(self, tables: Array) -> Float[Array, "batch k classes"]:
        """Tables of these rows, as estimates of the whole table's."""
        tables = tables.astype(self.values.dtype)
        return tables if self.class_scale is None else tables * self.class_scale[None, None]


def standardise(
    X: Array, y: Array, weights: Array | None, n_classes: int, backend: Backend
) -> tuple[Labelled, Standardizer]:
    """Centre the rows, and divide by each column's standard deviation."""
    is_present = counting.present_rows(y, weights, n_classes)
    source = jnp.arange(len(X), dtype=jnp.int32)
    table = Labelled(X, jnp.where(is_present, y, -1), weights, None, source, backend)
    standardizer = Standardizer.by_deviation(X, table.amounts)
    values = tiling.choose(is_present, standardizer.transform(X), 0)
    return table._replace(values=values), standardizer


def sample(key: Array, table: Labelled, size: int, n_classes: int) -> Labelled:
    """About ``size`` rows that stand for all. Rare classes get more than their share."""
    if len(table.values) <= 2 * size:
        return table

    def class_totals(classes: Array, amounts: Array) -> Array:
        return lloyd.sum_by_label(
            classes[None], Tile(amounts[None], amounts), n_classes, table.backend
        )[0, :, 0]

    totals = class_totals(table.classes, table.amounts)
    importance = 1 / jnp.sum(totals) + ratio(jnp.sign(totals), totals * n_classes)
    numbers = uniform(key, (size,), totals.dtype)
    chosen = spread_rows(table.amounts * importance[table.classes], numbers)
    classes = table.classes[chosen]
    class_scale = ratio(totals, jnp.maximum(class_totals(classes, jnp.ones_like(numbers)), 1))
    return Labelled(table.values[chosen], classes, None, class_scale, chosen, table.backend)
