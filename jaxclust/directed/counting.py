"""Contingency tables for a batch of centroid subsets.

Rows are sorted into *lanes* of 15 that share a class. Each row adds ``1 << 4 * region`` to its
lane's word, so one addition counts for eight regions and no counter overflows. Arrays are laid
out ``[lane, candidate]``: with the candidates as the vector axis, XLA fuses the distances, the
comparisons and the addition into one loop.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import Mesh
from jaxtyping import Bool, Float, Int

from jaxclust.core import devices, distances, inputs, tiling
from jaxclust.core.arrays import chain_least, first_least, product
from jaxclust.core.backend import Backend
from jaxclust.core.programs import compiled
from jaxclust.core.tiling import Tiles
from jaxclust.data.standardizer import median

_DEPTH = 15
_PER_WORD = 8
# The most centroid coordinates that one fused loop reads before it outgrows the registers.
_MOST_FUSED = 48
# The most whose counts fit 16 bits.
_MOST_LANES = 4096


class Lanes(NamedTuple):
    """A table sorted into lanes.

    Attributes:
        rows: Tiles of values ``[depth, d, lanes]``, amounts ``[depth, lanes]`` and classes
            ``[lanes]``. An amount is a float weight, or an integer that is 1 for a real row.
        order: The indices of the rows that count, followed by the others.
        n_present: How many rows count.
    """

    rows: Tiles
    order: Int[Array, " rows"]
    n_present: Int[Array, ""]


def block_size(n_candidates: int, k: int, backend: Backend) -> int:
    """How many candidates go through a pass together."""
    most = max(backend.subset_block, 2048 // max(k, 8))
    return min(n_candidates, tiling.round_up(tiling.even_share(n_candidates, most), 16))


def present_rows(y: Array, weights: Array | None, n_classes: int) -> Bool[Array, " rows"]:
    """Which rows count: those with a class, and with weight."""
    return (y >= 0) & (y < n_classes) & (True if weights is None else weights > 0)


def _by_class(y: Array, weights: Array | None, n_classes: int) -> tuple[Array, Array]:
    """The rows in the order of their classes, absent ones last, and where each class starts."""
    n_rows, index = len(y), jnp.arange(len(y), dtype=jnp.int32)
    classes = jnp.where(present_rows(y, weights, n_classes), y, n_classes)
    if (n_classes + 1) * n_rows < 2**31:
        classes, order = jnp.divmod(lax.sort(classes * n_rows + index, is_stable=False), n_rows)
    else:
        classes, order = lax.sort((classes, index), num_keys=2, is_stable=False)
    return order, jnp.searchsorted(classes, jnp.arange(n_classes + 1, dtype=jnp.int32))


def arrange(
    X: Array,
    y: Array,
    weights: Array | None,
    n_classes: int,
    slots: tuple[int, int],
    backend: Backend,
    is_padded: bool = False,
) -> Lanes:
    """Sort rows into lanes, in tiles for ``[block, k]`` slots. Class -1 and weight 0 are left out.

    With ``is_padded``, the tiles are small and passes skip the empty ones.
    """
    n_rows, (order, starts) = len(X), _by_class(y, weights, n_classes)
    if (n_devices := devices.n_sharing(devices.ROWS)) > 1:

        def of_device(own: tuple) -> Any:
            return arrange(own[0], own[1], own[2], n_classes, slots, backend).rows.arrays

        # Each device sorts its own rows. Padding has class -1.
        X, raised, weights = tiling.pad((X, y + 1, weights), n_devices)
        tiles = devices.share_batch(of_device, (X, raised - 1, weights), devices.ROWS)
        return Lanes(Tiles(tiles, backend), order, starts[-1])
    widths = -(-jnp.diff(starts) // _DEPTH)
    ends = jnp.cumsum(widths)

    lane = jnp.arange((n_rows + n_classes * (_DEPTH - 1)) // _DEPTH, dtype=jnp.int32)
    lane_class = jnp.minimum(jnp.searchsorted(ends, lane, "right"), n_classes - 1)
    first = starts[lane_class] + (lane - (ends - widths)[lane_class]) * _DEPTH
    position = first[:, None] + jnp.arange(_DEPTH, dtype=jnp.int32)[None]
    is_real = position < starts[lane_class + 1][:, None]
    source = order[jnp.where(is_real, position, 0)]
    amounts = is_real.astype("u4") if weights is None else jnp.where(is_real, weights[source], 0)

    # The fused loop stores no distances, so far more lanes fit the cache.
    is_fused = slots[1] * X.shape[1] <= _MOST_FUSED and weights is None
    budget = backend.tile_budget(8 if is_fused else 2)
    per_lane = 4 * slots[0] * max(slots[1], _PER_WORD)
    most = min(max(budget // per_lane, 1), _MOST_LANES)
    if is_padded:
        most = min(most, max(len(lane) // 12, 16))
    tile_lanes = tiling.even_share(len(lane), most)
    arrays = (X[source], amounts, lane_class)
    return Lanes(
        tiling.tile(arrays, tiling.Plan(backend, tile_lanes), ends[-1] if is_padded else None),
        order,
        starts[-1],
    )


def _costs(
    points: Float[Array, "k d block"], x: Float[Array, "d rows"], lengths: Array | None
) -> list[Float[Array, "rows block"]]:
    """Squared distances from each slot. Given the points' squared ``lengths``, by a product."""
    k, d, _ = points.shape
    if lengths is not None:
        products = product("dt,dkb->tkb", x, -2 * jnp.swapaxes(points, 0, 1))
        return [products[:, slot] + lengths[slot][None] for slot in range(k)]
    if k * d <= _MOST_FUSED:
        return [distances.squared(point[:, None], x[..., None]) for point in points]
    return list(distances.squared(jnp.swapaxes(points, 0, 1)[:, :, None], x[:, None, :, None]))


def _count_packed(
    costs_of: Callable, tile: tuple[Array, ...], n_classes: int, slots: tuple[int, ...]
) -> Array:
    """One tile's integer tables, ``[classes, k, block]``."""
    (x, amounts, classes), (block, k) = tile, slots
    firsts = jnp.arange(0, k, _PER_WORD, dtype=jnp.int32)[None, :, None]

    def add_row(words: Array, row: tuple[Array, Array]) -> tuple[Array, None]:
        costs = costs_of(row[0])
        regions = first_least(costs) if k > _PER_WORD else chain_least(costs)
        # A shift by 32 or more gives 0, so each word takes only its own eight regions.
        shifts = (4 * (regions[:, None] - firsts)).astype("u4")
        return words + (row[1][:, None, None] << shifts), None

    words = lax.scan(add_row, jnp.zeros((len(classes), firsts.size, block), "u4"), (x, amounts))[0]
    # Widened to 16 bits, two counters at a time are summed over the lanes of a class.
    pairs = (words[:, :, None] >> jnp.arange(0, 16, 4, dtype="u4")[None, None, :, None]) & 0xF000F
    sums = jax.ops.segment_sum(pairs, classes, n_classes)
    return (
        jnp.concatenate([sums & 0xFFFF, sums >> 16], 2)
        .reshape(n_classes, -1, block)[:, :k]
        .astype("i4")
    )


def _count_weighted(
    costs_of: Callable, tile: tuple[Array, ...], n_classes: int, slots: tuple[int, ...]
) -> Array:
    """One tile's float tables, ``[classes, k, block]``."""
    (x, amounts, classes), (block, k) = tile, slots
    each = jnp.arange(k, dtype=jnp.int32)[None, :, None]

    def add_row(sums: Array, row: tuple[Array, Array]) -> tuple[Array, None]:
        regions = first_least(costs_of(row[0]))
        return sums + jnp.where(regions[:, None] == each, row[1][:, None, None], 0), None

    sums = lax.scan(add_row, jnp.zeros((len(classes), k, block), x.dtype), (x, amounts))[0]
    return product("ct,tkb->ckb", jax.nn.one_hot(classes, n_classes, dtype=x.dtype, axis=0), sums)


def count(
    centroids: Float[Array, "block k d"], used: Bool[Array, "block k"], rows: Tiles, n_classes: int
) -> Array:
    """The tables of a block of candidates, as ``[classes, k, block]``."""
    count_tile = _count_packed if rows.arrays[1].dtype == jnp.uint32 else _count_weighted

    def run(by_product: bool, used: Array) -> Array:
        points = jnp.moveaxis(
            jnp.where(used[..., None], centroids, 0 if by_product else jnp.inf), 0, -1
        )
        lengths = jnp.where(used.T, jnp.sum(points**2, axis=1), jnp.inf) if by_product else None
        costs_of = functools.partial(_costs, points, lengths=lengths)
        sums = tiling.fold(lambda tile: count_tile(costs_of, tile, n_classes, used.shape), rows)
        return jnp.where(used.T[None], sums, 0)

    if centroids[0].size <= _MOST_FUSED:
        return run(False, used)
    return distances.either_form(run, centroids, used)


def tables(
    X: Any,
    y: Any,
    candidates: Any,
    *,
    n_classes: int,
    weights: Any = None,
    tile_bytes: int | None = None,
    mesh: Mesh | None = None,
) -> Int[Array, "P k classes"] | Float[Array, "P k classes"]:
    """Count the rows of each class that are nearest to each centroid, for every candidate.

    Distance is Euclidean, on ``X`` as given, and a tie goes to the first centroid.

    Args:
        X: The table, ``[rows, columns]``.
        y: Each row's class, from 0. A row of class -1 is not counted.
        candidates: The centroids' row indices ``[P, k]``, with -1 in unused places.
        n_classes: The number of classes.
        weights: One weight for each row. With them the tables are floats, and without, int32.
        tile_bytes: The working memory for one tile. The default suits the device.
        mesh: Devices that share the rows, or the candidates if its axis is named so.

    Examples:
        >>> from jaxclust import directed
        >>> X, y = [[0.0], [1.0], [5.0], [6.0]], [0, 0, 0, 1]
        >>> directed.tables(X, y, [[0, 3], [2, -1]], n_classes=2).tolist()
        [[[2, 0], [1, 1]], [[3, 1], [0, 0]]]
    """
    X = inputs.as_table(X)
    n_classes = inputs.check_count("n_classes", n_classes)
    y = inputs.as_classes(y, len(X), n_classes)
    candidates = inputs.as_row_indices("candidates", candidates, len(X))
    weights, backend = inputs.as_weights(weights, X), Backend.of(X, tile_bytes, mesh)
    return _tables(X, y, candidates, weights, backend, n_classes, mesh=mesh)


@compiled("n_classes")
def _tables(
    X: Array,
    y: Array,
    candidates: Array,
    weights: Array | None,
    backend: Backend,
    n_classes: int,
) -> Array:
    block = block_size(len(candidates), k := candidates.shape[1], backend)
    if X.shape[1] > distances.FEW_COLUMNS:
        # A median is a value of its column, so whole numbers stay whole.
        X = X - median(X, weights)[None]
    # A power of two changes no comparison, and keeps squares from overflowing or vanishing.
    X = jnp.ldexp(X, -jnp.frexp(jnp.max(jnp.abs(X), where=jnp.isfinite(X), initial=0))[1] + 30)
    rows = arrange(X, y, weights, n_classes, (block, k), backend).rows
    return tiling.map_blocks(
        lambda some: count(X[some], some >= 0, rows, n_classes).T, candidates, block
    )
