"""What a table can support: how finely it was recorded, and how many distinct rows it has."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxclust.core import devices, genetic
from jaxclust.core.arrays import namespace, ratio
from jaxclust.core.programs import compiled
from jaxclust.core.sampling import evenly_spread_rows
from jaxclust.data.chunks import Chunk, Chunks
from jaxclust.data.tables import Table

EXACT_RESIDUAL = 3e-6
"""A linear relation among columns is exact if it leaves no more than this share of one."""
# The sample in which steps and linear relations are looked for.
_MOST_ROWS = 2**11
# NumPy measures a table of so many cells about as quickly as a program would, and compiles nothing.
_HOST_CELLS = 2**15
# Copies of a row make chance alignments pay, but beyond this many they pay no better.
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
        is_fine: Whether some column is measured so finely that equal rows have to be copies.
        n_rows: The distinct rows. On a coarse grid, the sum of the weights or all the rows.
        support: The same, but fewer if the rows have copies, which make chance alignments pay.
        copies: How often a distinct row occurs on average, or 1 on a coarse grid.
    """

    grid: Float[Array, " d"]
    rounding: Float[Array, " d"]
    floor: Float[Array, " d"]
    redundant: Float[Array, " d"]
    spans: Float[Array, " d"]
    is_fine: Bool[Array, ""]
    n_rows: Float[Array, ""]
    support: Float[Array, ""]
    copies: Float[Array, ""]

    def of_all_rows(self, rows: Chunks, weights: np.ndarray) -> "Limits":
        """The limits that were measured on a sample, with the counts of the whole table."""
        n_present, copies = np.count_nonzero(weights), 1.0
        if self.is_fine:
            # The rows whose hashes end alike are a sample that holds all the copies of each.
            mask = (1 << (int(n_present) // _HOST_CELLS).bit_length()) - 1

            def keep(at: slice, parts: list[Array]) -> np.ndarray:
                hashes = devices.to_host(parts[0])[: at.stop - at.start]
                return hashes[(hashes & mask == 0) & (weights[at] > 0)]

            kept = np.concatenate(list(rows.visit(keep, _hashes_of_chunk, [None])))
            copies = max(len(kept), 1) / max(len(np.unique(kept)), 1)
        sizes = (max(weights.sum(), n_present), n_present, n_present / copies)
        counts = _counts(self.is_fine, *np.array(sizes, self.grid.dtype))
        return self._replace(**dict(zip(self._fields[-3:], counts, strict=True)))


def _counts(is_fine: Any, n_rows: Any, n_present: Any, n_distinct: Any) -> tuple[Any, Any, Any]:
    """The last three fields of ``Limits``."""
    xp = namespace(is_fine, n_rows)
    n_counted = xp.where(is_fine, n_distinct, n_rows)
    support = n_counted / xp.clip(n_rows / n_counted, 1, _MOST_COPIES)
    return n_counted, support, xp.where(is_fine, n_present / n_distinct, 1)


def _sorted_columns(values: Float[Array, "rows d"]) -> Any:
    """XLA sorts integers along the last axis many times faster than floats along the first."""
    if namespace(values) is np:
        return np.sort(values.T)
    kind = jnp.dtype(f"i{values.dtype.itemsize}")

    def flip_negatives(bits: Array) -> Array:
        return jnp.where(bits < 0, bits ^ jnp.iinfo(kind).max, bits)

    keys = lax.sort(flip_negatives(values.T.view(kind)), is_stable=False)
    return flip_negatives(keys).view(values.dtype)


def _hashes(values: Float[Array, "rows d"]) -> Array:
    bits = namespace(values).where(values == 0, 0, values).astype(np.float32).view(np.int32)
    odd = 2 * np.arange(values.shape[1], dtype=np.int32)[None] + 1
    return genetic.fingerprint((bits ^ (bits >> 16)) * odd)


def _hashes_of_chunk(_: None, chunk: Chunk) -> Array:
    return _hashes(chunk.X)


def _recording_step(gap: Array, n_gaps: Array, one: Array) -> Array:
    """The step of a column's grid, which is the smallest gap between two of its values.

    Two or three values show no grid. If they are whole numbers apart, such as 3 and 40, they were
    recorded to 1. A gap of 2 stays the step, since -1 and 1 are a usual code for no and yes.
    """
    count = gap / one
    is_whole = abs(count - count.round()) <= 1e-5 * count
    return namespace(gap).where((n_gaps <= 2) & is_whole & (count > 2.5), one, gap)


def _is_redundant(values: Array, is_whole: Array) -> Array:
    """Which columns are linear in the earlier ones, among the whole rows.

    A covariance matrix cannot tell in float32: tight clusters on a line would look the same.
    """
    xp = namespace(values)
    design = xp.where(
        is_whole[:, None], xp.concat([xp.ones_like(values[:, :1]), values], axis=1), 0
    )
    # Scaling rows keeps every linear relation, and stops an outlier from faking one.
    design = ratio(design, xp.max(xp.abs(design), axis=1, keepdims=True))
    if len(design) <= values.shape[1]:
        return xp.zeros(values.shape[1], bool)
    residuals = xp.abs(xp.diagonal(xp.linalg.qr(design, mode="r")))
    # Among fewer rows than columns, a linear relation says nothing about the columns.
    has_rows = xp.sum(is_whole) > values.shape[1]
    return (residuals <= EXACT_RESIDUAL * xp.linalg.norm(design, axis=0))[1:] & has_rows


def _measure(table: Table, has_correlations: bool, most_hashed: int) -> Limits:
    xp, dtype = namespace(table.values), table.values.dtype
    values, present = table.values, table.weights > 0
    n_present = xp.sum(present, dtype=np.int32).astype(dtype)
    variances = xp.sum(xp.minimum(values**2, 100), axis=0) / n_present
    # The origin is a value of every column. Steps from it are seen even if few rows leave it.
    step = xp.min(xp.where(values == 0, np.inf, xp.abs(values)), axis=0)
    is_whole = present
    if table.observed is not None:
        is_whole = present & xp.all(table.observed, axis=1)
        is_whole = xp.where(xp.sum(is_whole) > 2 * values.shape[1], is_whole, present)
    if len(values) > _MOST_ROWS:
        chosen = evenly_spread_rows(present.astype(dtype), _MOST_ROWS)
        values, is_whole = values[chosen], is_whole[chosen]
    ordered = _sorted_columns(values)
    gaps = xp.diff(ordered, axis=1)
    is_gap = gaps > 4 * np.finfo(dtype).eps * xp.abs(ordered[:, 1:])
    step = xp.minimum(step, xp.min(xp.where(is_gap, gaps, np.inf), axis=1))
    # A column is fine if most of its values have no neighbour within a few steps.
    n_gaps, n_long = (xp.sum(a, 1, dtype) for a in (is_gap, is_gap & (gaps > 4 * step[:, None])))
    is_fine = xp.any(n_long > 0.7 * n_gaps)
    hashes = xp.sort(
        _hashes(table.values if len(table.values) <= most_hashed else values), stable=False
    )
    n_hashes = xp.sum(xp.diff(hashes) != 0, dtype=dtype) + 1
    n_distinct = xp.minimum(n_hashes * xp.maximum(n_present / len(hashes), 1), n_present)
    if len(table.values) > _MOST_ROWS:
        stride = min(max(_MOST_ROWS // (4 * values.shape[1]), 1), 4)
        values, is_whole = values[::stride], is_whole[::stride]
    is_redundant = has_correlations and _is_redundant(values, is_whole)
    step = _recording_step(step, n_gaps, table.one)
    grid = xp.where(xp.isfinite(step), step**2, 0)
    return Limits(
        grid,
        table.observed_shares * xp.where(n_gaps <= 2, grid * _CODE_ROUNDING, grid / 12),
        _FLOOR * xp.where(grid > 0, xp.minimum(grid, variances), xp.minimum(table.one, 1) ** 2),
        xp.where(is_redundant, _REDUNDANT_FLOOR * variances, 0),
        xp.ptp(table.values, axis=0) ** 2,
        is_fine,
        *_counts(is_fine, table.n_rows, n_present, n_distinct),
    )


_measure_on_device = compiled("has_correlations", "most_hashed")(_measure)


def measure(
    table: Table, has_correlations: bool, most_hashed: int = _MOST_ROWS, mesh: Any = None
) -> Limits:
    """Find the limits of a table, from a sample if it is large. Copies need a larger one."""
    if namespace(table.values) is jnp or table.values.size > _HOST_CELLS:
        return _measure_on_device(table, has_correlations, most_hashed, mesh=mesh)
    with np.errstate(invalid="ignore", over="ignore"):
        # NumPy is several times quicker along the columns when they are contiguous.
        columns: Any = np.asfortranarray(table.values)
        return _measure(table._replace(values=columns), has_correlations, most_hashed)
