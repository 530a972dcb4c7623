"""Standardising a user's rows on their way to the device, padded to sizes that share a program."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxclust.core.arrays import device_dtype
from jaxclust.data.standardizer import Standardizer

T = TypeVar("T")

_SMALL_BUCKETS = (2**10, 2**13, 2**16)
_MOST_REMEMBERED = 16
_FEW_CELLS = 2**8
_PIECE_CELLS = 2**15
# A far row is brought in to here, where its squared distances are still finite.
_FARTHEST = 1e15


def bucket(n_rows: int, wide: bool = True) -> int:
    """The padded size. With ``wide``, small tables share few, since compiling is their cost."""
    sizes = _SMALL_BUCKETS if wide else _SMALL_BUCKETS[:1]
    return next((size for size in sizes if n_rows <= size), 1 << (n_rows - 1).bit_length())


def remembered(function: Callable[..., T]) -> Callable[..., T]:
    """Keep the last few results for small arrays, by their values, to predict a row sooner.

    The arguments are NumPy arrays, and then any that can be hashed.
    """
    results: dict[tuple, T] = {}

    @functools.wraps(function)
    def recall(*values: Any) -> T:
        arrays = [value for value in values if isinstance(value, np.ndarray)]
        if sum([array.size for array in arrays]) > _PIECE_CELLS:
            return function(*values)
        contents = [(a.dtype, a.shape, a.tobytes()) for a in arrays]
        key = (device_dtype(), *contents, *values[len(arrays) :])
        if (result := results.get(key)) is None:
            if len(results) >= _MOST_REMEMBERED:
                results.clear()
            result = results[key] = function(*values)
        return result

    return recall


def transform(X: Array, packed: Array | None) -> Array:
    """Standardise rows on the device, by ``Standardizer.packed``. None leaves them as they are."""
    # With the rows last, XLA vectorises this and fuses it with the cutting of tiles.
    columns = X.T
    if packed is not None:
        coarse, fine, factor = packed[..., None]
        columns = ((columns.astype(packed.dtype) - coarse) - fine) * factor
    return jnp.clip(columns, -_FARTHEST, _FARTHEST).T


def _aligned_zeros(shape: tuple[int, int]) -> np.ndarray:
    """JAX uses a CPU array without copying it, if it starts at a multiple of 64 bytes."""
    flat = np.zeros(shape[0] * shape[1] + 16, device_dtype())
    return flat[-flat.ctypes.data % 64 // flat.itemsize :][: len(flat) - 16].reshape(shape)


def pad(X: np.ndarray, standardizer: Standardizer, n_rows: int) -> np.ndarray:
    """Standardise rows on the host, round them once, and pad them with zeros."""
    if X.size <= _FEW_CELLS and n_rows <= _FEW_CELLS:
        padded = np.zeros((n_rows, X.shape[1]), device_dtype())
        values = (X - standardizer.origin) / standardizer.scale
        padded[: len(X)] = np.maximum(np.minimum(values, 1e30), -1e30)
        return padded
    padded, d = _aligned_zeros((n_rows, X.shape[1])), X.shape[1]
    terms = np.array([standardizer.origin, 1 / standardizer.scale])
    with np.errstate(over="ignore"):
        # Rows of the device's type stay in it, unless that would move the origin.
        if X.dtype == padded.dtype:
            narrow = terms.astype(X.dtype)
            if (abs(narrow - terms) <= np.c_[[0, 1e-7]] * abs(terms)).all():
                terms = narrow
        # NumPy is slow along a short last axis, so rows go side by side, a cacheful at a time.
        step = min(max(_PIECE_CELLS // d, 1), len(X))
        origins, factors = np.tile(terms, step) if step > 1 else terms
        for start in range(0, len(X), step):
            piece = X[start : start + step].ravel()
            size, out = len(piece), padded.ravel()[start * d :]
            np.multiply(piece - origins[:size], factors[:size], out[:size], casting="same_kind")
    return padded
