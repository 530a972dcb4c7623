"""Passes over a user's rows in bounded memory: one chunk is read while another is computed."""

import collections
import dataclasses
import functools
import math
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxclust.core import devices, memory, tiling
from jaxclust.core.arrays import device_dtype
from jaxclust.core.backend import Backend
from jaxclust.core.programs import compiled
from jaxclust.data import padding, sources
from jaxclust.data.standardizer import Standardizer

T = TypeVar("T")
Kernel = Callable[..., Any]
"""A pure function of ``(parameters, chunk, *options)``. The options are static."""

_FEW_ROWS = 16
_SIZES = (2**10, 2**13, 2**16, 2**18)
_CHUNK_CELLS = 2**21
_BLOCK_CELLS, _BLOCK_ROWS = 2**18, 2**15
_MOST_THREADS = 4
# Starting a chunk takes about as long as this many rows do.
_OVERHEAD_ROWS = 2**13


class Chunk(NamedTuple):
    """Standardised rows. Only a sum has ``weights``, and only rows with gaps have ``observed``."""

    X: Array
    weights: Any
    observed: Array | None
    backend: Backend


class _Job(NamedTuple):
    """What a program is compiled for. With ``adds``, each block gives one row of sums."""

    kernel: Kernel
    options: tuple
    adds: bool
    block: int
    backend: Backend
    has_gaps: bool = False
    has_absent_rows: bool = False


@compiled("job")
def _run(parameters: Any, X: Array, weights: Array | None, packed: Array | None, job: _Job) -> Any:
    def of_block(rows: tuple[Array, Array | None]) -> Any:
        X, weights, observed = padding.transform(rows[0], packed), rows[1], None
        if job.has_gaps:
            observed = ~jnp.isnan(X)
            X = jnp.where(observed, X, 0)
        if job.has_absent_rows and weights is not None:
            X = jnp.where(weights[:, None] > 0, X, 0)
        result = job.kernel(parameters, Chunk(X, weights, observed, job.backend), *job.options)
        return tiling.take(result, None) if job.adds else result

    return (
        of_block((X, weights))
        if job.block >= len(X)
        else tiling.map_blocks(of_block, (X, weights), job.block)
    )


@functools.lru_cache(64)
def _chunk_rows(n_rows: int, n_columns: int, gain: int) -> int:
    most = min(max(gain * _CHUNK_CELLS >> (n_columns - 1).bit_length(), 16), gain * _SIZES[-1])
    sizes = [size for size in _SIZES if size < most] + [most]
    return min(sizes, key=lambda size: -(-n_rows // size) * (size + _OVERHEAD_ROWS))


def _block_rows(n_columns: int) -> int:
    return min(max(_BLOCK_CELLS >> (n_columns - 1).bit_length(), 2**10), _BLOCK_ROWS)


def in_threads(work: Callable[[Any], T], items: Iterator[Any]) -> Iterator[T]:
    """``map``, a few items ahead. JAX's settings are each thread's own, so they are handed on."""
    settings: Any = jax.config
    x64, device = settings.jax_enable_x64, settings.jax_default_device
    promotion = settings.jax_numpy_dtype_promotion

    def as_here(item: Any) -> T:
        with jax.enable_x64(x64), jax.default_device(device), jax.numpy_dtype_promotion(promotion):
            return work(item)

    n_threads = min(max(os.cpu_count() or 2, 2), _MOST_THREADS)
    pending: collections.deque[Future[T]] = collections.deque()
    with ThreadPoolExecutor(n_threads) as pool:
        for item in items:
            pending.append(pool.submit(as_here, item))
            if len(pending) > 2 * n_threads:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


@dataclasses.dataclass(frozen=True)
class Chunks:
    """Rows, and the units that kernels see them in. Unless known to be finite, they are checked."""

    X: sources.Source
    standardizer: Standardizer
    allow_gaps: bool = False
    mesh: Any = None
    is_finite: bool = False
    width: int = 1
    """The numbers that a kernel returns for each row, or 0 for a label."""

    def _on_chunk(
        self, each: list[Any], weights: Any, job: _Job, size: int, at: slice, piece: Any
    ) -> tuple[slice, list[Any]]:
        if not self.is_finite:
            job = job._replace(has_gaps=sources.check_values(piece, at.start, self.allow_gaps))
        dtype, amounts, packed = device_dtype(), None, None
        if weights is not None:
            amounts = np.zeros(size, dtype)
            amounts[: len(piece)] = weights[at]
            job = job._replace(has_absent_rows=not amounts[: len(piece)].all())
        # Rows of the device's own type go as they lie: on a CPU, without any copy.
        if isinstance(piece, jax.Array) or (piece.dtype == dtype and size < len(self.X)):
            packed = self.standardizer.packed()
            if len(piece) < size:
                piece = np.pad(piece, [(0, size - len(piece)), (0, 0)], "edge")
        else:
            piece = padding.pad(piece, self.standardizer, size)
        return at, [_run(one, piece, amounts, packed, job, mesh=self.mesh) for one in each]

    def visit(
        self,
        use: Callable[[slice, list[Any]], T],
        kernel: Kernel,
        each: list[Any],
        options: tuple = (),
        weights: Any = None,
    ) -> Iterator[T]:
        """``use(position, results)`` for each chunk in order. ``each`` holds sets of parameters."""
        is_resident, (n_rows, d) = isinstance(self.X, jax.Array), self.X.shape
        backend = Backend.of(self.X, mesh=self.mesh)
        size = (
            n_rows if is_resident else _chunk_rows(n_rows, max(d, self.width), backend.chunk_factor)
        )
        # A smaller program rounds differently, which only a label does not show.
        size = _FEW_ROWS if n_rows <= _FEW_ROWS and not (self.width or is_resident) else size
        # On a CPU, a block of rows stays in the cache from its centring to its result.
        is_cut = not is_resident and self.mesh is None and size > 2**10 and not backend.batches
        block = min(_block_rows(d), size) if is_cut else size
        job = _Job(kernel, options, weights is not None, block, backend)

        def work(chunk: tuple[slice, Any]) -> T:
            return use(*self._on_chunk(each, weights, job, size, *chunk))

        chunks = sources.pieces(self.X, size)
        # The first chunk may compile, and the devices of a mesh need its programs in one order.
        yield work(next(chunks))
        yield from (in_threads if size < n_rows and self.mesh is None else map)(work, chunks)

    def map(
        self, kernel: Kernel, parameters: Any, *options: Any, dtype: Any = None, unit: float = 1
    ) -> Any:
        """A row-wise kernel's result, times ``unit``. It is on the device if the rows are.

        On the host it has 64 bits, unless ``dtype`` says otherwise.
        """
        wholes: list[Any] = []

        def store(at: slice, parts: list[Array]) -> None:
            if isinstance(self.X, jax.Array):
                wholes.append(parts[0] if unit == 1 else parts[0] * unit)
                return
            part = devices.to_host(parts[0])[: at.stop - at.start]
            if not wholes:
                shape = (len(self.X), *part.shape[1:])
                kind = np.dtype(dtype or f"{part.dtype.kind}8")
                work, remedy = f"A result of the shape {shape}", "Pass fewer rows at a time."
                memory.check(math.prod(shape) * kind.itemsize, work, remedy)
                wholes.append(np.empty(shape, kind))
            wholes[0][at] = part if unit == 1 else np.multiply(part, unit, dtype=wholes[0].dtype)

        collections.deque(self.visit(store, kernel, [parameters], options), 0)
        return wholes[0]

    def sum(self, kernel: Kernel, each: list[Any], weights: np.ndarray, *options: Any) -> list[Any]:
        """The float64 totals of a kernel's sums over the rows, for each set of parameters."""

        def add_blocks(_: slice, parts: list[Any]) -> list[Any]:
            return jax.tree.map(lambda a: a.sum(0, np.float64), devices.to_host(parts))

        sums = self.visit(add_blocks, kernel, each, options, weights)
        return functools.reduce(functools.partial(jax.tree.map, np.add), sums)
