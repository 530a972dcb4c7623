"""From a user's table to arrays that are ready for the device."""

from typing import Any, NamedTuple

import jax
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import validate_data

from jaxclust.core import inputs

_SMALL_BUCKETS = (2**10, 2**13, 2**16)
_MEDIAN_ROWS = 1024


class Padded(NamedTuple):
    """A table for the device, padded with weight 0. The user's is ``X * scale + origin``."""

    X: np.ndarray
    weights: np.ndarray
    origin: np.ndarray
    scale: float


def validate(estimator: BaseEstimator, X: Any, *, reset: bool) -> np.ndarray:
    """Return ``X`` as an array of finite numbers, and record or check its columns."""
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


def bucket(n_rows: int) -> int:
    """The padded size. Small tables share wide buckets, since compiling is their main cost."""
    return next((size for size in _SMALL_BUCKETS if n_rows <= size), 1 << (n_rows - 1).bit_length())


def pad(X: np.ndarray, origin: np.ndarray, scale: np.ndarray | float) -> np.ndarray:
    """``(X - origin) / scale``, computed in float64, then cast and padded to its bucket."""
    padded = np.zeros((bucket(len(X)), X.shape[1]), device_dtype())
    np.divide(X - origin, scale, out=padded[: len(X)], casting="same_kind")
    return padded


def for_fitting(X: np.ndarray, weights: np.ndarray) -> Padded:
    """Drop rows of weight 0, and move the rest to where the cast loses least."""
    if not weights.all():
        X, weights = X[weights > 0], weights[weights > 0]
    some = np.sort(X[:: -(-len(X) // _MEDIAN_ROWS)], axis=0).astype(np.float64)
    origin = some[len(some) // 2]
    scale = float(np.max(np.maximum(X.max(axis=0) - origin, origin - X.min(axis=0)))) or 1.0
    padded_weights = np.zeros(bucket(len(X)), device_dtype())
    padded_weights[: len(X)] = weights
    return Padded(pad(X, origin, scale), padded_weights, origin, scale)


def make_key(random_state: Any) -> jax.Array:
    """A JAX key from None, an int or a NumPy ``RandomState``, as scikit-learn reads them."""
    bits = check_random_state(random_state).randint(2**32, size=2, dtype=np.uint32)
    return jax.random.wrap_key_data(bits, impl="threefry2x32")
