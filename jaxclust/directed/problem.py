"""What a search for centroids is given, and how it judges a candidate."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from jaxclust.core.arrays import product, ratio
from jaxclust.core.frame import median
from jaxclust.core.sampling import spread_rows, uniform
from jaxclust.directed import counting
from jaxclust.disparity import Disparity
from jaxclust.kmeans import lloyd

# Scores this close, relative to their size, are equal but for rounding.
_ROUNDING = 1e-6


@dataclasses.dataclass(frozen=True)
class Design:
    """The choices that a search is compiled for. ``is_padded`` is as in ``counting.arrange``."""

    method: str
    n_classes: int
    min_regions: int
    max_regions: int
    disparity: Disparity
    population_size: int
    refine: bool
    is_padded: bool
    tile_bytes: int | None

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

    @property
    def amounts(self) -> Float[Array, " rows"]:
        """How much each row counts."""
        is_present = (self.classes >= 0).astype(self.values.dtype)
        return is_present if self.weights is None else is_present * self.weights

    def lanes(self, block: int, design: Design) -> counting.Lanes:
        """The rows, ready for counting blocks of this many candidates."""
        return counting.arrange(
            *self[:3],
            design.n_classes,
            (block, design.max_regions),
            tile_bytes=design.tile_bytes,
            is_padded=design.is_padded and self.class_scale is None,
        )

    def rescaled(self, tables: Array) -> Float[Array, "batch k classes"]:
        """Tables of these rows, as estimates of the whole table's."""
        tables = tables.astype(self.values.dtype)
        return tables if self.class_scale is None else tables * self.class_scale[None, None]


def standardise(
    X: Array, y: Array, weights: Array | None, n_classes: int
) -> tuple[Labelled, Array, Array]:
    """Centre the rows and divide by each column's standard deviation. Also returns those two."""
    is_present = counting.present_rows(y, weights, n_classes)
    source = jnp.arange(len(X), dtype=jnp.int32)
    table = Labelled(X, jnp.where(is_present, y, -1), weights, None, source)
    shares = table.amounts / jnp.sum(table.amounts)
    origin = median(X, shares)
    centred = jnp.where(is_present[:, None], X - origin[None], 0)
    largest = jnp.max(jnp.abs(centred), axis=0)
    reduced = ratio(centred, largest[None])
    deviations = reduced - product("t,td->d", shares, reduced)[None]
    scale = largest * jnp.sqrt(product("t,td->d", shares, deviations**2))
    # An infinite scale takes a constant column out of every distance, for new rows too.
    scale = jnp.where(scale == 0, jnp.inf, scale)
    return table._replace(values=centred / scale[None]), origin, scale


def sample(key: Array, table: Labelled, size: int, n_classes: int) -> Labelled:
    """About ``size`` rows that stand for all. Rare classes get more than their share."""
    if len(table.values) <= 2 * size:
        return table

    def class_totals(classes: Array, amounts: Array) -> Array:
        return lloyd.sum_by_label(classes[None], amounts[None], amounts, n_classes)[0, :, 0]

    totals = class_totals(table.classes, table.amounts)
    appeal = 1 / jnp.sum(totals) + ratio(jnp.sign(totals), totals * n_classes)
    numbers = uniform(key, (size,), totals.dtype)
    chosen = spread_rows(table.amounts * appeal[table.classes], numbers)
    classes = table.classes[chosen]
    class_scale = ratio(totals, jnp.maximum(class_totals(classes, jnp.ones_like(numbers)), 1))
    return Labelled(table.values[chosen], classes, None, class_scale, chosen)
