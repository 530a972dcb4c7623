"""The M-step of a search, which keeps components from collapsing.

A component on a few rows, or on tied values, can raise the likelihood without bound. Three rules
stop that, and none depends on the data's units:

- A component with too few rows for a covariance of its own borrows the pooled one.
- A component whose rows are tied in some direction borrows the pooled variance there.
- No variance is finer than the grid on which its column was recorded.

A real cluster is content with what it borrows. A spike is not: it widens, takes in other rows and
shrinks again, and that relapse is what marks a candidate as collapsed.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from jaxclust.core import genetic
from jaxclust.core.arrays import ratio
from jaxclust.core.frame import Table
from jaxclust.core.sampling import spread_rows
from jaxclust.core.tiling import choose
from jaxclust.mixture.constraint import constrain, pooled
from jaxclust.mixture.factor import Column, factor, rounding_noise
from jaxclust.mixture.maximisation import Maximum
from jaxclust.mixture.models import IDENTITY, VARIABLE, Model
from jaxclust.mixture.parameters import Mixture, blank_unused

_MOST_ROWS = 2**11
_MOST_COPIES = 4
# In squared grid steps. Above the floor, a density summed over the grid is within 1e-4 of 1, so
# spikes gain nothing. Below the other, about nine rows in ten have the same value.
_GRID_FLOOR = 0.5
_TIED_BELOW = 0.125
# A column that the earlier ones determine gets this share of its variance, in every component.
_REDUNDANT_FLOOR = 1e-4


class Limits(NamedTuple):
    """What a standardised table can support.

    Attributes:
        grid: The square of each column's smallest step between two values; 0 if it is constant.
        redundant: The floor for a column that is a linear function of the earlier ones, else 0.
        units: Each column's unit in the user's data, relative to the largest.
        n_rows: The distinct rows. On a coarse grid, the sum of the weights or all the rows.
        support: The same, but fewer if the rows have copies, which make chance alignments pay.
        copies: How often a distinct row occurs on average, or 1 on a coarse grid.
    """

    grid: Float[Array, " d"]
    redundant: Float[Array, " d"]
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


def measure(table: Table, is_diagonal: bool, most_hashed: int = _MOST_ROWS) -> Limits:
    """Find the limits of a table, from a sample if it is large. Copies need a larger one."""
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
    return Limits(
        grid=jnp.where(jnp.isfinite(step), step**2, 0),
        redundant=jnp.where(is_redundant, _REDUNDANT_FLOOR * variances, 0),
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
    return (residuals <= 3e-6 * jnp.linalg.norm(design, axis=0))[1:]


def rows_needed(model: Model, n_columns: int) -> Any:
    """The rows that one covariance takes. With fewer, chance alignments look like clusters."""
    # The orientation's code is 0 along the columns, and else 1 or 2.
    return 3 + (model.orientation + 1) // 2 * (2 * n_columns - 2)


def maximise(
    model: Model, limits: Limits, moments: Mixture, axes: Array | None, n_sweeps: int | None = None
) -> Maximum:
    """The guarded M-step for a block."""
    weights, dtype, n_columns = moments.weights, moments.means.dtype, moments.means.shape[-1]
    # Only a shape of its own lets a component lie flat on its rows.
    needed = jnp.where(model.shape == VARIABLE, rows_needed(model, n_columns), 3)
    owns_a_part = (model.volume == VARIABLE) | (model.shape == VARIABLE)
    too_few = (weights * limits.support < needed.astype(dtype)[:, None] - 0.5) & owns_a_part[
        :, None
    ]
    moments = moments._replace(covariances=choose(too_few, pooled(moments), moments.covariances))
    mixture, axes = constrain(blank_unused(moments), model, limits.units, axes, n_sweeps)
    mixture = blank_unused(mixture)

    def for_each(flags: Array, if_true: Array, if_false: Array) -> Array:
        return jnp.where(flags[:, None, None], if_true[None, None], if_false[None, None])

    def round_up(variances: Array) -> Array:
        """A sphere stays round, so all its columns take the strictest limit."""
        squared_units = limits.units[None, None] ** 2
        strictest = jnp.max(variances * squared_units, axis=-1, keepdims=True) / squared_units
        return jnp.where((model.shape == IDENTITY)[:, None, None], strictest, variances)

    grid, noise = limits.grid[None, None], rounding_noise(mixture)
    redundant = for_each(
        model.orientation == IDENTITY, jnp.zeros_like(limits.grid), limits.redundant
    )
    least = jnp.finfo(dtype).eps ** 2 * jnp.where(grid == 0, 1, jnp.finfo(dtype).eps)
    floor = round_up(
        jnp.maximum(jnp.maximum(_GRID_FLOOR * grid, redundant), jnp.maximum(noise, least))
    )
    tied_below = round_up(jnp.maximum(_TIED_BELOW * grid, noise))

    def loans(found: Array, column: Column) -> Array:
        shared = jnp.sum(weights[..., None] * found, axis=1, keepdims=True)
        return jnp.where(found <= column(tied_below), shared, found)

    factored, found = factor(
        mixture, lambda v, column: jnp.maximum(loans(v, column), column(floor))
    )
    is_tied = jnp.any(loans(found, lambda array: array) > jnp.maximum(found, floor), axis=-1)
    borrows = (too_few | is_tied) & (weights > 0)
    return Maximum(factored, axes, jnp.sum(borrows, axis=-1, dtype=jnp.int32))
