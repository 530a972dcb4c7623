"""The tiling driver: every pass over the data is row tiles by candidate blocks.

A tile is any pytree of row arrays, with the rows on the *last* axis, so that they are the vector
axis of every operation. Padding rows are all zeros, which makes their weight zero. On a mesh, each
device takes its own run of the tiles, or of the candidates.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxclust.core import devices
from jaxclust.core.arrays import namespace
from jaxclust.core.backend import Backend
from jaxclust.core.devices import CANDIDATES, ROWS

T = TypeVar("T")

MIN_TILE_ROWS = 128
_ROW_MULTIPLE = 16
# Over more tiles than this, a running float32 total would drift.
_MOST_PLAIN_SUMS = 256


class Tiles(NamedTuple):
    """A table cut into tiles.

    Attributes:
        arrays: Each of the shape ``[tiles, ..., tile_rows]``.
        backend: The device that they were cut for.
        n_used: How many leading tiles a pass visits, or None for all of them. It is traced, so one
            compiled program serves a whole size bucket and spends nothing on the padding.
        turn: For tiles that are stored with their rows first, puts one tile's rows last.
    """

    arrays: Any
    backend: Backend
    n_used: Array | None = None
    turn: Callable[[Any], Any] | None = None

    def untiled(self) -> Any:
        """The arrays as ``[rows, ...]`` again, padding included."""
        tiles = (
            self.arrays
            if self.turn
            else jax.tree.map(lambda a: jnp.moveaxis(a, -1, 1), self.arrays)
        )
        return jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:]), tiles)

    def seeing(self, function: Callable[[Any], T]) -> Callable[[Any], T]:
        """A function of a tile, as a function of a stored one."""
        turn = self.turn
        return function if turn is None else lambda stored: function(turn(stored))


class Plan(NamedTuple):
    """How many rows and how many candidates are in memory at once."""

    backend: Backend
    tile_rows: int
    block: int = 1


def plan(
    backend: Backend,
    n_rows: int,
    n_candidates: int,
    per_candidate: int,
    shared: int = 0,
    *,
    size_factor: int = 1,
    min_tiles: int = 1,
) -> Plan:
    """Choose the tile and the block, so that one tile's main arrays fit the backend's budget.

    A tile never shrinks below ``MIN_TILE_ROWS`` rows of one candidate.

    Args:
        backend: The device.
        n_rows: Rows in the table.
        n_candidates: Candidates to score.
        per_candidate: Numbers held for each row and candidate.
        shared: Numbers held for each row, whatever the candidate.
        size_factor: As in ``Backend.tile_budget``.
        min_tiles: Cut at least this many tiles, so that padded ones can be skipped.
    """
    n_rows = -(-n_rows // devices.n_sharing(ROWS))
    numbers = backend.tile_budget(size_factor) // 4
    most_rows = max(n_rows // min_tiles, min(n_rows, MIN_TILE_ROWS))
    block = even_share(n_candidates, numbers // (min(most_rows, backend.tile_rows) * per_candidate))
    rows = min(most_rows, max(numbers // max(block * per_candidate, shared), MIN_TILE_ROWS))
    return Plan(backend, round_up(even_share(n_rows, rows), _ROW_MULTIPLE), block)


def round_up(value: int, multiple: int) -> int:
    """The least multiple of ``multiple`` that is not below ``value``."""
    return -(-value // multiple) * multiple


def even_share(total: int, most: int) -> int:
    """The part size, at most ``most``, that covers ``total`` with the least padding."""
    n_parts = -(-total // max(most, 1))
    return -(-total // n_parts)


def pad(arrays: T, multiple: int, mode: str = "constant") -> T:
    """Lengthen the leading axes to a multiple, with zeros or by repeating the "edge"."""
    return jax.tree.map(
        lambda a: jnp.pad(a, [(0, -len(a) % multiple)] + [(0, 0)] * (a.ndim - 1), mode), arrays
    )


def _split(arrays: T, size: int) -> T:
    return jax.tree.map(lambda a: a.reshape(-1, size, *a.shape[1:]), arrays)


def _length(arrays: Any) -> int:
    return len(jax.tree.leaves(arrays)[0])


def _join(array: Array, length: int) -> Array:
    return array.reshape(-1, *array.shape[2:])[:length]


def tile(arrays: Any, plan: Plan, n_rows: Array | None = None, *, lazily: bool = False) -> Tiles:
    """Cut arrays of shape ``[rows, ...]`` into tiles. Passes stop once ``n_rows`` are covered.

    ``lazily`` leaves the rows first in memory, which is free for passes that are all products.
    """

    def turn(stored: Any, axis: int = 0) -> Any:
        return jax.tree.map(lambda a: jnp.moveaxis(a, axis, -1), stored)

    backend, tile_rows, _ = plan
    tiles = _split(pad(arrays, tile_rows * devices.n_sharing(ROWS)), tile_rows)
    n_tiles = None if n_rows is None else -(-n_rows // tile_rows)
    if lazily:
        return Tiles(tiles, backend, n_tiles, turn)
    return Tiles(turn(tiles, 1), backend, n_tiles)


def n_used(weights: Any) -> Any:
    """The rows up to the last that has weight. A pass can skip the rest."""
    xp = namespace(weights)
    return xp.max(xp.where(weights > 0, xp.arange(1, len(weights) + 1, dtype=np.int32), 1))


def fold(statistics: Callable[[Any], T], rows: Tiles) -> T:
    """Sum ``statistics(tile)`` over the tiles. A gradient recomputes them, tile by tile."""
    n_tiles = _length(rows.arrays)
    if (n_devices := devices.n_sharing(ROWS)) > 1:
        n_own = n_tiles // n_devices

        def of_device(tiles: Any, position: Array) -> T:
            used = None if rows.n_used is None else (rows.n_used - position * n_own).clip(0, n_own)
            return fold(statistics, rows._replace(arrays=tiles, n_used=used))

        return devices.summed(of_device, rows.arrays)
    if n_tiles == 1:
        return rows.seeing(statistics)(take(rows.arrays, 0))
    # The jit lets the shape query and the loop share one trace.
    of_tile = jax.jit(jax.checkpoint(rows.seeing(statistics), prevent_cse=False))
    one_tile = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape[1:], a.dtype), rows.arrays)
    zeros = jax.tree.map(lambda s: jnp.zeros(s.shape, s.dtype), of_tile.eval_shape(one_tile))

    def add(sums: tuple[T, T | None], tile: Any) -> tuple[T, T | None]:
        (total, lost), terms = sums, of_tile(tile)
        if lost is None:
            return jax.tree.map(jnp.add, total, terms), None
        # Kahan's summation: what one addition rounds away goes into the next.
        terms = jax.tree.map(jnp.add, terms, lost)
        after = jax.tree.map(jnp.add, total, terms)
        return after, jax.tree.map(lambda t, new, old: t - (new - old), terms, after, total)

    def at(index: Array) -> Any:
        return jax.tree.map(
            lambda a: lax.dynamic_index_in_dim(a, index, 0, False, allow_negative_indices=False),
            rows.arrays,
        )

    first = (zeros, zeros if n_tiles > _MOST_PLAIN_SUMS else None)
    if rows.n_used is None:
        return lax.scan(lambda sums, tile: (add(sums, tile), None), first, rows.arrays)[0][0]
    return lax.fori_loop(0, rows.n_used, lambda index, sums: add(sums, at(index)), first)[0]


def map_rows(function: Callable[[Any], T], rows: Tiles, n_rows: int) -> T:
    """Apply a row-wise function to each tile, and return its results as ``[n_rows, ...]``."""
    of_tile = jax.checkpoint(rows.seeing(function), prevent_cse=False)
    results = devices.share_batch(lambda tiles: lax.map(of_tile, tiles), rows.arrays, ROWS)
    return jax.tree.map(lambda a: _join(jnp.moveaxis(a, -1, 1), n_rows), results)


def map_blocks(function: Callable[[Any], T], batch: Any, block: int, axis: str = CANDIDATES) -> T:
    """Apply a batched function to ``block`` candidates, or rows, at a time."""

    def in_turn(own: Any) -> T:
        if _length(own) <= block:
            return function(own)
        results = lax.map(function, _split(pad(own, block, "edge"), block))
        return jax.tree.map(lambda a: _join(a, _length(own)), results)

    if (n_devices := devices.n_sharing(axis)) == 1:
        return in_turn(batch)
    results = devices.share_batch(in_turn, pad(batch, n_devices, "edge"), axis)
    return take(results, slice(_length(batch)))


def take(batch: T, index: Any) -> T:
    """Index the leading axis of every array in a pytree."""
    return jax.tree.map(lambda a: a[index], batch)


def put(batch: T, index: Any, part: T) -> T:
    """A batch with other candidates at some distinct positions."""

    def replace(whole: Any, some: Any) -> Any:
        if isinstance(whole, jax.Array):
            return whole.at[index].set(some, unique_indices=True)
        whole = whole.copy()
        whole[index] = some
        return whole

    return jax.tree.map(replace, batch, part)


def join(batches: Sequence[T]) -> T:
    """Batches, end to end."""
    return jax.tree.map(lambda *parts: namespace(parts).concatenate(parts), *batches)


def choose(condition: Any, if_true: T, if_false: T | float) -> T:
    """``where`` over pytrees, or an array and a number, with ``condition`` on the leading axes."""
    xp = namespace(condition, if_true, if_false)

    def where(a: Array, b: Array) -> Array:
        return xp.where(xp.expand_dims(condition, tuple(range(np.ndim(condition), a.ndim))), a, b)

    return jax.tree.map(where, if_true, if_false)
