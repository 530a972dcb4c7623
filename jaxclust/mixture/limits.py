"""What a table can support: how finely it was recorded, and how many distinct rows it has."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxclust.core import genetic
from jaxclust.core.arrays import ratio
from jaxclust.core.frame import Table
from jaxclust.core.sampling import spread_rows
from jaxclust.mixture.models import IDENTITY, VARIABLE, Model
from jaxclust.mixture.parameters import Mixture

EXACT_RESIDUAL = 3e-6
"""A linear relation among columns is exact if it leaves no more than this share of one."""
_MOST_ROWS = 2**11
_MOST_COPIES = 4
# In squared steps, for a column of two or three values. With less than 1/6, splitting the rows by
# an unrelated flag or by one-hot columns would raise the likelihood.
_CODE_ROUNDING = 0.18
# A share of the squared recording step, or of the column's variance if that is less. A constant
# column has neither, and takes a step of 1 or the other columns' spread.
_FLOOR = 5e-5
# A column that the earlier ones determine gets this share of its variance, in every component.
_REDUNDANT_FLOOR = 1e-4


class Limits(NamedTuple):
    """What a standardised table can support.

    Attributes:
        grid: The square of each column's recording step; 0 if it is constant.
        rounding: The variance of a value that is spread over its step, or 0 for a missing one, as
            a mean over the rows.
        floor: The tiny variance that plain EM adds, which is all that tied rows have.
        redundant: The floor for a column that is a linear function of the earlier ones, else 0.
        spans: The square of each column's range.
        units: Each column's unit in the user's data, relative to the largest.
        n_rows: The distinct rows. On a coarse grid, the sum of the weights or all the rows.
        support: The same, but fewer if the rows have copies, which make chance alignments pay.
        copies: How often a distinct row occurs on average, or 1 on a coarse grid.
    """

    grid: Float[Array, " d"]
    rounding: Float[Array, " d"]
    floor: Float[Array, " d"]
    redundant: Float[Array, " d"]
    spans: Float[Array, " d"]
    units: Float[Array, " d"]
    n_rows: Float[Array, ""]
    support: Float[Array, ""]
    copies: Float[Array, ""]


def _sorted_columns(values: Float[Array, "rows d"]) -> Float[Array, "d rows"]:
    """XLA sorts integers along the last axis many times faster than floats along the first."""
    kind = jnp.dtype(f"i{values.dtype.itemsize}")

    def flip_negatives(bits: Array) -> Array:
        return jnp.where(bits < 0, bits ^ jnp.iinfo(kind).max, bits)

    keys = lax.sort(flip_negatives(lax.bitcast_convert_type(values.T, kind)), is_stable=False)
    return lax.bitcast_convert_type(flip_negatives(keys), values.dtype)


def _count_distinct(values: Float[Array, "rows d"]) -> Array:
    bits = lax.bitcast_convert_type(
        jnp.where(values == 0, 0, values).astype(jnp.float32), jnp.int32
    )
    odd = 2 * jnp.arange(values.shape[1], dtype=jnp.int32)[None] + 1
    hashes = lax.sort(genetic.fingerprint((bits ^ (bits >> 16)) * odd), is_stable=False)
    return jnp.sum(jnp.diff(hashes) != 0, dtype=values.dtype) + 1


def _recording_step(gap: Array, n_gaps: Array, one: Array) -> Array:
    """The step of a column's grid, which is the smallest gap between two of its values.

    Two or three values show no grid. If they are whole numbers apart, such as 3 and 40, they were
    recorded to 1. A gap of 2 stays the step, since -1 and 1 are a usual code for no and yes.
    """
    count = gap / one
    is_whole = jnp.abs(count - jnp.round(count)) <= 1e-5 * count
    return jnp.where((n_gaps <= 2) & is_whole & (count > 2.5), one, gap)


def measure(
    table: Table, is_diagonal: bool, most_hashed: int = _MOST_ROWS, unit: Array | float = 1.0
) -> Limits:
    """Find the limits of a table, from a sample if it is large. Copies need a larger one.

    ``unit`` is what a recorded 1 had become in each column before the table was standardised.
    """
    values, present = lax.stop_gradient(table.values), table.weights > 0
    variances = jnp.sum(jnp.minimum(values**2, 100), axis=0) / jnp.sum(present, dtype=values.dtype)
    # The origin is a value of every column. Steps from it are seen even if few rows leave it.
    step = jnp.min(jnp.where(values == 0, jnp.inf, jnp.abs(values)), axis=0)
    is_whole = present
    if table.observed is not None:
        is_whole = present & jnp.all(table.observed, axis=1)
        is_whole = jnp.where(jnp.sum(is_whole) > 2 * values.shape[1], is_whole, present)
    if len(values) > _MOST_ROWS:
        middles = jnp.full(_MOST_ROWS, 0.5, values.dtype)
        chosen = spread_rows(present.astype(values.dtype), middles)
        values, is_whole = values[chosen], is_whole[chosen]
    ordered = _sorted_columns(values)
    steps = jnp.diff(ordered, axis=1)
    is_step = steps > 4 * jnp.finfo(values.dtype).eps * jnp.abs(ordered[:, 1:])
    step = jnp.minimum(step, jnp.min(steps, axis=1, where=is_step, initial=jnp.inf))
    # Off a coarse grid, equal rows are copies, and a copy adds nothing to a covariance's support.
    n_steps, n_long = (
        jnp.sum(a, 1, values.dtype) for a in (is_step, is_step & (steps > 4 * step[:, None]))
    )
    n_present, is_fine = jnp.sum(present, dtype=values.dtype), jnp.any(n_long > 0.7 * n_steps)
    hashed = table.values if len(table.values) <= most_hashed else values
    n_distinct = jnp.minimum(
        _count_distinct(hashed) * jnp.maximum(n_present / len(hashed), 1), n_present
    )
    n_rows = jnp.where(is_fine, n_distinct, table.n_rows)
    if len(table.values) > _MOST_ROWS:
        stride = min(max(_MOST_ROWS // (4 * values.shape[1]), 1), 4)
        values, is_whole = values[::stride], is_whole[::stride]
    whole = (jnp.where(is_whole[:, None], values, 0), is_whole[:, None])
    is_redundant = False if is_diagonal else _is_redundant(*whole)
    one = unit / table.scale
    step = _recording_step(step, n_steps, one)
    grid = jnp.where(jnp.isfinite(step), step**2, 0)
    return Limits(
        grid=grid,
        rounding=table.observed_shares * grid * jnp.where(n_steps <= 2, _CODE_ROUNDING, 1 / 12),
        floor=_FLOOR * jnp.where(grid > 0, jnp.minimum(grid, variances), jnp.minimum(one, 1) ** 2),
        redundant=jnp.where(is_redundant, _REDUNDANT_FLOOR * variances, 0),
        spans=jnp.ptp(lax.stop_gradient(table.values), axis=0) ** 2,
        units=table.scale / jnp.max(table.scale),
        n_rows=n_rows,
        support=n_rows / jnp.clip(table.n_rows / n_rows, 1, _MOST_COPIES),
        copies=jnp.where(is_fine, n_present / n_distinct, 1),
    )


def _is_redundant(values: Array, present: Array) -> Array:
    """Which columns are linear in the earlier ones.

    A covariance matrix cannot tell in float32: tight clusters on a line would look the same.
    """
    design = jnp.concatenate([present.astype(values.dtype), values], axis=1)
    # Scaling rows keeps every linear relation, and stops an outlier from faking one.
    design = ratio(design, jnp.max(jnp.abs(design), axis=1, keepdims=True))
    design = jnp.pad(design, [(0, max(0, design.shape[1] - len(design))), (0, 0)])
    residuals = jnp.abs(jnp.diagonal(jnp.linalg.qr(design, mode="r")))
    # Among fewer rows than columns, a linear relation says nothing about the columns.
    has_rows = jnp.sum(present) > values.shape[1]
    return (residuals <= EXACT_RESIDUAL * jnp.linalg.norm(design, axis=0))[1:] & has_rows


def rows_needed(model: Model, n_columns: int) -> Any:
    """The rows that one covariance takes. With fewer, chance alignments look like clusters."""
    # The orientation's code is 0 along the columns, and else 1 or 2.
    return 3 + (model.orientation + 1) // 2 * (2 * n_columns - 2)


def has_too_few_rows(
    model: Model, limits: Limits, weights: Float[Array, "block k"], n_columns: int
) -> Bool[Array, "block k"]:
    """Which components cannot support the parts of a covariance that their model gives them."""
    # Only a shape of its own lets a component lie flat on its rows.
    needed = jnp.where(model.shape == VARIABLE, rows_needed(model, n_columns), 3)
    owns_a_part = (model.volume == VARIABLE) | (model.shape == VARIABLE)
    is_short = weights * limits.support < needed.astype(weights.dtype)[:, None] - 0.5
    return is_short & owns_a_part[:, None]


def is_plausible(mixture: Mixture, model: Model, limits: Limits) -> Bool[Array, " batch"]:
    """Whether no standard deviation exceeds its column's range. A sphere's may.

    A model that shares volumes or shapes can buy a tight column by stretching another so far.
    """
    is_over = (mixture.variances > limits.spans[None, None]) & (limits.grid > 0)[None, None]
    is_over &= (mixture.weights > 0)[..., None]
    return ~jnp.any(is_over, axis=(1, 2)) | (model.shape == IDENTITY)
