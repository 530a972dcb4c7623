"""The origin and the units in which a user's rows reach the device."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

T = TypeVar("T")

_MOST_REMEMBERED = 16
_FEW_CELLS = 2**8
_PIECE_CELLS = 2**15
# A far row is brought in to here, where its squared distances are still finite.
_FARTHEST = 1e15


def device_dtype() -> np.dtype:
    """float32, or float64 where the user has enabled it in JAX."""
    return np.dtype(jax.dtypes.canonicalize_dtype(float))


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


class Frame(NamedTuple):
    """A user's row is ``x * scale + origin``. Both are float64, with an entry for each column."""

    origin: np.ndarray
    scale: np.ndarray

    @classmethod
    def near(cls, origin: Any, spread: Any) -> "Frame":
        """A power of two near ``spread``, and a nearby origin on a coarse grid."""
        scale = np.ldexp(np.ones_like(origin), np.frexp(spread)[1])
        return cls(np.round(origin / scale * 16) * (scale / 16), scale)

    def inner(self, origin: Any, scale: Any) -> "Frame":
        """The frame of a table that was standardised further within this one."""
        return Frame(self.origin + np.asarray(origin) * self.scale, self.scale * np.asarray(scale))

    def _squares(self, covariances: np.ndarray) -> np.ndarray:
        return np.outer(self.scale, self.scale) if covariances.ndim == 3 else self.scale**2

    def to_users(self, mixture: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A mixture's parts, in float64 and in the user's units."""
        weights, means, covariances = (np.array(part, np.float64) for part in mixture)
        covariances *= self._squares(covariances)
        return weights / weights.sum(), means * self.scale + self.origin, covariances

    def from_users(self, mixture: Any) -> tuple[Any, Any, Any]:
        """The reverse. A part that is None stays None."""
        weights, means, covariances = mixture
        return (
            weights,
            None if means is None else (means - self.origin) / self.scale,
            None if covariances is None else covariances / self._squares(covariances),
        )

    def packed(self) -> np.ndarray:
        """For ``enter``: the origin as the sum of two floats, and the inverse scale."""
        coarse = self.origin.astype(device_dtype())
        return np.array([coarse, self.origin - coarse, 1 / self.scale], coarse.dtype)


def enter(X: Array, packed: Array | None) -> Array:
    """Move rows into a frame, on the device. None is for rows that are in it already."""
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


def pad(X: np.ndarray, frame: Frame, n_rows: int) -> np.ndarray:
    """Move rows into a frame on the host, round them once, and pad them with zeros."""
    if X.size <= _FEW_CELLS and n_rows <= _FEW_CELLS:
        padded = np.zeros((n_rows, X.shape[1]), device_dtype())
        padded[: len(X)] = np.maximum(np.minimum((X - frame.origin) / frame.scale, 1e30), -1e30)
        return padded
    padded, d = _aligned_zeros((n_rows, X.shape[1])), X.shape[1]
    terms = np.array([frame.origin, 1 / frame.scale])
    with np.errstate(over="ignore"):
        if X.dtype == padded.dtype and np.array_equal(terms, terms.astype(X.dtype)):
            terms = terms.astype(X.dtype)
        # NumPy is slow along a short last axis, so rows go side by side, a cacheful at a time.
        step = min(max(_PIECE_CELLS // d, 1), len(X))
        origins, factors = np.tile(terms, step) if step > 1 else terms
        for start in range(0, len(X), step):
            piece = X[start : start + step].ravel()
            size, out = len(piece), padded.ravel()[start * d :]
            np.multiply(piece - origins[:size], factors[:size], out[:size], casting="same_kind")
    return padded
