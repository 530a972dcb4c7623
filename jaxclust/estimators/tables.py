"""From a user's table to arrays that are ready for the device, and back."""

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
_PIECE_CELLS = 2**15
_CHUNK_CELLS = 2**20


class Padded(NamedTuple):
    """A table for the device, padded with weight 0. The user's is ``X * scale + origin``.

    Attributes:
        observed: False in each missing cell, or None if there is none.
        log_volume: What a mean log-density loses on the way back to the user's units.
    """

    X: np.ndarray
    weights: np.ndarray
    observed: np.ndarray | None
    origin: np.ndarray
    scale: Any
    log_volume: float


def validate(
    estimator: BaseEstimator, X: Any, *, reset: bool, allow_gaps: bool = False
) -> np.ndarray:
    """Return ``X`` as an array of finite numbers or gaps, and record or check its columns."""
    if not reset:
        check_is_fitted(estimator)
    try:
        X = validate_data(estimator, X, reset=reset, dtype="numeric", ensure_all_finite=False)
        X = X if X.dtype.kind in "fiu" else X.astype(np.float64)
    except ValueError as error:
        if "string" in str(error):
            raise ValueError(f"X holds text, and only numbers can be clustered: {error}") from None
        if "Found array with 0" in str(error):
            raise ValueError(f"X is empty. {error}") from None
        raise
    inputs.check_finite(X, allow_gaps)
    return X


def has_gaps(X: np.ndarray) -> bool:
    """Whether any cell is NaN."""
    return bool(np.isnan(X.min()))


def validate_weights(
    sample_weight: Any, n_rows: int, least: int = 0, needed_for: str = ""
) -> np.ndarray:
    """One float64 weight for each row, of which at least ``least`` are above 0."""
    weights = np.ones(n_rows)
    if sample_weight is not None:
        weights = inputs.check_weights(np.asarray(sample_weight), n_rows, "sample_weight")
    if (n_present := np.count_nonzero(weights > 0)) < least:
        raise ValueError(
            f"X has {n_present} rows (n_samples={n_present}), fewer than {needed_for}={least}."
        )
    return weights


def drop_weightless(weights: np.ndarray, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
    """The arrays without the rows of weight 0."""
    return arrays if weights.min() > 0 else tuple(array[weights > 0] for array in arrays)


def device_dtype() -> np.dtype:
    """float32, or float64 where the user has enabled it in JAX."""
    return np.dtype(jax.dtypes.canonicalize_dtype(float))


def bucket(n_rows: int, wide: bool = True) -> int:
    """The padded size. With ``wide``, small tables share few, since compiling is their cost."""
    sizes = _SMALL_BUCKETS if wide else _SMALL_BUCKETS[:1]
    return next((size for size in sizes if n_rows <= size), 1 << (n_rows - 1).bit_length())


def round_frame(origin: np.ndarray, spread: Any) -> tuple[np.ndarray, Any]:
    """A power of two near ``spread``, and a nearby origin on a coarse grid: both round little."""
    scale = np.ldexp(1.0, np.frexp(spread)[1])
    return np.round(origin / scale * 16) * (scale / 16), scale


def _aligned_zeros(shape: tuple[int, int]) -> np.ndarray:
    """JAX uses a CPU array without copying it, if it starts at a multiple of 64 bytes."""
    flat = np.zeros(shape[0] * shape[1] + 16, device_dtype())
    return flat[-flat.ctypes.data % 64 // flat.itemsize :][: len(flat) - 16].reshape(shape)


def pad(X: np.ndarray, origin: np.ndarray, scale: Any, n_rows: int) -> np.ndarray:
    """``(X - origin) / scale``, rounded once to the device's type, and padded with zeros."""
    padded, d = _aligned_zeros((n_rows, X.shape[1])), X.shape[1]
    frame = np.stack(np.broadcast_arrays(origin, 1 / scale))
    with np.errstate(over="ignore"):
        if X.dtype == padded.dtype and np.array_equal(frame, frame.astype(X.dtype)):
            frame = frame.astype(X.dtype)
    # NumPy is slow along a short last axis, so rows go side by side in pieces that fit the cache.
    step = min(max(_PIECE_CELLS // d, 1), len(X))
    origins, factors = np.tile(frame, step)
    for start in range(0, len(X), step):
        piece = X[start : start + step].ravel()
        out = padded.ravel()[start * d :][: len(piece)]
        np.multiply(piece - origins[: len(piece)], factors[: len(piece)], out, casting="same_kind")
    return padded


def _typical(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's median and spread, from a few rows where those tell enough."""
    some = np.sort(X[:: -(-len(X) // _MEDIAN_ROWS)], axis=0).astype(np.float64)
    counts = np.sum(~np.isnan(some), axis=0)
    origin = some[counts // 2, np.arange(X.shape[1])]
    spread = np.fmax.reduce(np.abs(some - origin), axis=0)
    for j in np.flatnonzero(~(spread > 0)):
        low, high = (float(extreme.reduce(X[:, j])) for extreme in (np.fmin, np.fmax))
        if np.isnan(low):
            raise ValueError(f"Column {j} of X has no value: it is NaN in every row.")
        origin[j], spread[j] = origin[j] if counts[j] else low, high - low
    return origin, spread


def for_fitting(
    X: np.ndarray,
    weights: np.ndarray,
    *,
    by_column: bool = False,
    wide: bool = True,
    centre: bool = True,
) -> Padded:
    """Drop rows of weight 0, and move the rest to where the cast loses least.

    The scale is a power of two, which rounds nothing, and with ``by_column`` one for each column.
    """
    X, weights = drop_weightless(weights, X, weights)
    d, n_rows = X.shape[1], bucket(len(X), wide)
    origin, spread = _typical(X) if centre else (np.zeros(d), np.zeros(d))
    scale = round_frame(origin, spread if by_column else spread.max())[1]
    padded_weights = np.zeros(n_rows, device_dtype())
    padded_weights[: len(X)] = weights
    padded = pad(X, origin, scale, n_rows)
    observed = ~np.isnan(padded) if has_gaps(padded[: len(X)]) else None
    shares = np.ones(d) if observed is None else np.average(observed[: len(X)], 0, weights)
    return Padded(
        padded, padded_weights, observed, origin, scale, float(np.sum(shares * np.log(scale)))
    )


def to_users(mixture: Any, table: Padded) -> tuple[np.ndarray, ...]:
    """A fitted mixture's parts, in float64 and in the user's units."""
    weights, means, covariances = (np.array(part, np.float64) for part in mixture)
    return weights / weights.sum(), means * table.scale + table.origin, covariances * table.scale**2


def map_chunks(
    function: Callable[[np.ndarray], Any],
    X: np.ndarray,
    origin: Any,
    scale: Any,
    dtype: Any = None,
    unit: float = 1,
) -> Any:
    """Apply a row-wise device function to ``(X - origin) / scale``, in bounded memory.

    The host prepares each chunk while the device works on the one before. Results are multiplied
    by ``unit``, and have 64 bits unless ``dtype`` says otherwise.
    """
    most = int(np.clip(_CHUNK_CELLS >> (X.shape[1] - 1).bit_length(), 2**10, 2**16))
    size = min(bucket(len(X)), most)
    pending = function(pad(X[:size], origin, scale, size))
    results = jax.tree.map(
        lambda a: np.empty((len(X), *a.shape[1:]), dtype or f"{a.dtype.kind}8"), pending
    )
    for start in range(0, len(X), size):
        done, rest = pending, X[start + size : start + 2 * size]
        pending = function(pad(rest, origin, scale, size)) if len(rest) else None
        for whole, part in zip(*map(jax.tree.leaves, (results, done)), strict=True):
            out = whole[start : start + size]
            np.multiply(np.asarray(part)[: len(out)], unit, out, dtype=whole.dtype)
    return results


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
