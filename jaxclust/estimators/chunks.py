"""Passes over a user's rows in bounded memory: the host reads a chunk while the device works."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxclust.core import devices, memory
from jaxclust.core.programs import compiled
from jaxclust.estimators import frames, sources
from jaxclust.estimators.frames import Frame

Kernel = Callable[..., Any]
"""A pure function of ``(parameters, X, weights, observed, *options)``. The options are static."""

_SIZES = (2**10, 2**13, 2**16, 2**18)
_CHUNK_CELLS = 2**21
_ACCELERATOR_GAIN = 16
# Starting a chunk takes about as long as this many rows do.
_OVERHEAD_ROWS = 2**13


@compiled("kernel", "options", "has_gaps")
def _run(
    parameters: Any,
    X: Array,
    weights: Array | None,
    packed: Array | None,
    kernel: Kernel,
    options: tuple,
    has_gaps: bool,
) -> Any:
    X, observed = frames.enter(X, packed), None
    if has_gaps:
        observed = ~jnp.isnan(X)
        X = jnp.where(observed, X, 0)
    if weights is not None:
        X = jnp.where(weights[:, None] > 0, X, 0)
    return kernel(parameters, X, weights, observed, *options)


@functools.lru_cache(64)
def _chunk_rows(n_rows: int, n_columns: int) -> int:
    gain = 1 if devices.on_cpu() else _ACCELERATOR_GAIN
    most = min(max(gain * _CHUNK_CELLS >> (n_columns - 1).bit_length(), 16), gain * _SIZES[-1])
    sizes = [size for size in _SIZES if size < most] + [most]
    return min(sizes, key=lambda size: -(-n_rows // size) * (size + _OVERHEAD_ROWS))


@dataclasses.dataclass(frozen=True)
class Pass:
    """Rows, and the frame that kernels see them in. Their values are checked as they are read."""

    X: sources.Rows
    frame: Frame
    allow_gaps: bool = False
    mesh: Any = None

    def visit(
        self, kernel: Kernel, each: list[Any], options: tuple = (), weights: Any = None
    ) -> Iterator[tuple[slice, list[Any]]]:
        """Each chunk's position, and the kernel's results on it for each set of parameters."""
        is_resident, dtype = isinstance(self.X, jax.Array), frames.device_dtype()
        size = len(self.X) if is_resident else _chunk_rows(*self.X.shape)
        if size < len(self.X) and self.mesh is None:
            each = jax.device_put(each)
        pending = None
        for at, piece in sources.pieces(self.X, size):
            has_gaps = sources.check_values(piece, at.start, self.allow_gaps)
            amounts, packed = None, None
            if weights is not None:
                amounts = np.zeros(size, dtype)
                amounts[: len(piece)] = weights[at]
            if is_resident:
                packed = self.frame.packed()
            elif piece.dtype == dtype and size < len(self.X):
                # Rows of the device's own type go as they lie, without a copy where it is a CPU.
                packed = self.frame.packed()
                piece = (
                    piece if len(piece) == size else np.pad(piece, [(0, size - len(piece)), (0, 0)])
                )
            else:
                piece = frames.pad(piece, self.frame, size)
            arguments = (piece, amounts, packed, kernel, options, has_gaps)
            done, pending = pending, (at, [_run(one, *arguments, mesh=self.mesh) for one in each])
            if done:
                yield done
        if pending:
            yield pending

    def map(
        self, kernel: Kernel, parameters: Any, *options: Any, dtype: Any = None, unit: float = 1
    ) -> Any:
        """A row-wise kernel's result, times ``unit``. It is on the device if the rows are.

        On the host it has 64 bits, unless ``dtype`` says otherwise.
        """
        whole = None
        for at, (part,) in self.visit(kernel, [parameters], options):
            if isinstance(self.X, jax.Array):
                return part if unit == 1 else part * unit
            if whole is None:
                shape, kind = (
                    (len(self.X), *part.shape[1:]),
                    np.dtype(dtype or f"{part.dtype.kind}8"),
                )
                work = f"A result of the shape {shape}"
                n_bytes = len(self.X) * (part.size // len(part)) * kind.itemsize
                memory.check(n_bytes, work, "Pass fewer rows at a time.", on_host=True)
                whole = np.empty(shape, kind)
            part = devices.to_host(part)[: at.stop - at.start]
            np.multiply(part, unit, whole[at], dtype=whole.dtype, casting="unsafe")
        return whole

    def sum(self, kernel: Kernel, each: list[Any], weights: np.ndarray, *options: Any) -> list[Any]:
        """The float64 totals of a kernel's sums over the rows, for each set of parameters."""
        totals = None
        for _, parts in self.visit(kernel, each, options, weights):
            parts = jax.tree.map(lambda a: a.astype(np.float64), devices.to_host(parts))
            totals = parts if totals is None else jax.tree.map(np.add, totals, parts)
        return totals or []
