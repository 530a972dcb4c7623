"""From a user's table to arrays that are ready for the device."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxclust.core import inputs

_SMALL_BUCKETS = (2**10, 2**13, 2**16)
_MEDIAN_ROWS = 256
_PIECE_CELLS = 2**14


class Padded(NamedTuple):
    """A table for the device, padded with weight 0. The user's is ``X * scale + origin``."""

    X: np.ndarray
    weights: np.ndarray
    origin: np.ndarray
    scale: Any


def validate(estimator: BaseEstimator, X: Any, *, reset: bool) -> np.ndarray:
    """Return ``X`` as an array of finite numbers, and record or check its columns."""
    if not reset:
        check_is_fitted(estimator)
    try:
        X = validate_data(estimator, X, reset=reset, dtype="numeric", ensure_all_finite=False)
        X = X if X.dtype.kind in "fiub" else X.astype(np.float64)
    except ValueError as error:
        if "string" in str(error):
            raise ValueError(f"X holds text, and only numbers can be clustered: {error}") from None
        if "Found array with 0" in str(error):
            raise ValueError(f"X is empty. {error}") from None
        raise
    inputs.check_finite(X)
    return X


def validate_weights(sample_weight: Any, n_rows: int) -> np.ndarray:
    """One float64 weight for each row."""
    if sample_weight is None:
        return np.ones(n_rows)
    return inputs.check_weights(np.asarray(sample_weight), n_rows, "sample_weight")


def device_dtype() -> np.dtype:
    """float32, or float64 where the user has enabled it in JAX."""
    return np.dtype(jax.dtypes.canonicalize_dtype(float))


def bucket(n_rows: int, wide: bool = True) -> int:
    """The padded size. With ``wide``, small tables share few sizes: compiling is their main cost."""
    sizes = _SMALL_BUCKETS if wide else _SMALL_BUCKETS[:1]
    return next((size for size in sizes if n_rows <= size), 1 << (n_rows - 1).bit_length())


def pad(X: np.ndarray, origin: np.ndarray, scale: Any, n_rows: int) -> np.ndarray:
    """``(X - origin) / scale``, computed in float64, then cast and padded with zeros."""
    padded, d = np.zeros((n_rows, X.shape[1]), device_dtype()), X.shape[1]
    # NumPy is slow along a short last axis, so rows go side by side in pieces that fit the cache.
    step = min(max(_PIECE_CELLS // d, 1), len(X))
    origins, factors = (np.tile(np.broadcast_to(a, d), step) for a in (origin, 1 / scale))
    for start in range(0, len(X), step):
        piece = X[start : start + step].ravel()
        out = padded.ravel()[start * d :][: len(piece)]
        np.multiply(piece - origins[: len(piece)], factors[: len(piece)], out, casting="same_kind")
    return padded


def for_fitting(
    X: np.ndarray, weights: np.ndarray, *, by_column: bool = False, wide: bool = True
) -> Padded:
    """Drop rows of weight 0, and move the rest to where the cast loses least.

    The scale is a power of two, which rounds nothing, and with ``by_column`` one for each column.
    """
    if not weights.all():
        X, weights = X[weights > 0], weights[weights > 0]
    some = np.sort(X[:: -(-len(X) // _MEDIAN_ROWS)], axis=0).astype(np.float64)
    counts = np.sum(~np.isnan(some), axis=0)
    origin = some[counts // 2, np.arange(X.shape[1])]
    spread = np.fmax.reduce(np.abs(some - origin), axis=0)
    for j in np.flatnonzero(~(spread > 0)):
        low, high = float(np.nanmin(X[:, j])), float(np.nanmax(X[:, j]))
        origin[j], spread[j] = origin[j] if counts[j] else low, high - low
    scale = np.ldexp(1.0, np.frexp(spread if by_column else spread.max())[1])
    padded_weights = np.zeros(bucket(len(X), wide), device_dtype())
    padded_weights[: len(X)] = weights
    return Padded(pad(X, origin, scale, len(padded_weights)), padded_weights, origin, scale)


def map_chunks(
    function: Callable[[np.ndarray], Any], X: np.ndarray, origin: Any, scale: Any
) -> Any:
    """Apply a row-wise device function to ``(X - origin) / scale``, in bounded memory.

    The host prepares each chunk while the device works on the one before.
    """
    size = min(
        bucket(len(X), wide=False), max(2**10, 2**20 >> (X.shape[1] - 1).bit_length()), 2**16
    )
    results: Any = None
    pending = function(pad(X[:size], origin, scale, size))
    for start in range(0, len(X), size):
        done, rest = pending, X[start + size : start + 2 * size]
        pending = function(pad(rest, origin, scale, size)) if len(rest) else None
        if results is None:
            results = jax.tree.map(lambda a: np.empty((len(X), *a.shape[1:]), _wide(a.dtype)), done)
        for whole, part in zip(*map(jax.tree.leaves, (results, done)), strict=True):
            whole[start : start + size] = np.asarray(part)[: len(X) - start]
    return results


def _wide(dtype: np.dtype) -> np.dtype:
    return np.dtype(f"{dtype.kind}8")


def count_distinct(X: np.ndarray, enough: int) -> int:
    """The number of distinct rows, or some number from ``enough`` up."""
    n_rows = 2 * enough
    while (found := len({row.tobytes() for row in X[:n_rows] + 0})) < enough and n_rows < len(X):
        n_rows *= 8
    return found


def make_key(random_state: Any) -> jax.Array:
    """A JAX key from None, an int or a NumPy ``RandomState``, as scikit-learn reads them."""
    bits = check_random_state(random_state).randint(2**32, size=2, dtype=np.uint32)
    return jax.random.wrap_key_data(bits, impl="threefry2x32")
