"""Taking tables and seeds as scikit-learn does."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import sklearn
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxclust.core import devices, inputs, sampling
from jaxclust.data import sources
from jaxclust.data.sources import Source, Stream


def working_bytes() -> float:
    """scikit-learn's ``working_memory``."""
    return sklearn.get_config()["working_memory"] * 2**20


def make_key(random_state: Any, mesh: Any = None) -> jax.Array:
    """A JAX key from None, an int or a NumPy ``RandomState``."""
    return sampling.make_key(check_random_state(random_state), mesh)


def _is_batches(X: Any) -> bool:
    if isinstance(X, list | tuple):
        return bool(X) and len(getattr(X[0], "shape", ())) == 2
    is_table = hasattr(X, "shape") or hasattr(X, "__array__") or isinstance(X, str | bytes | dict)
    return not is_table and (callable(X) or isinstance(X, Iterable))


def _as_numbers(estimator: BaseEstimator, X: Any, reset: bool, least_rows: int = 1) -> np.ndarray:
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(np.result_type(X.dtype, np.float32)), np.nan)
    if isinstance(X, jax.Array) and X.dtype == jnp.bfloat16:
        X = X.astype(jnp.float32)
    try:
        X = validate_data(
            estimator,
            X,
            reset=reset,
            dtype="numeric",
            ensure_all_finite=False,
            ensure_min_samples=least_rows,
        )
        return X if X.dtype.kind in "fiu" else X.astype(np.float64)
    except ValueError as error:
        if "string" in str(error):
            raise ValueError(f"X holds text, and only numbers can be clustered: {error}") from None
        if "Found array with 0" in str(error):
            raise ValueError(f"X is empty. {error}") from None
        raise


def _as_stream(estimator: BaseEstimator, X: Any, reset: bool) -> Source:
    if isinstance(X, Iterator):
        raise ValueError(
            "X is an iterator, which can be read only once. Pass a list of batches, or a function "
            "that returns a new iterator. partial_fit takes one batch at a time."
        )
    resets = itertools.chain([reset], itertools.repeat(False))

    def read() -> Iterator[np.ndarray]:
        batches = X if isinstance(X, Iterable) else X()
        return (_as_numbers(estimator, batch, next(resets), 0) for batch in batches)

    stream = Stream(read)
    if len(stream) > sources.most_rows(stream, working_bytes()):
        return stream
    (whole,) = stream.pieces(len(stream))
    return whole


def validate(estimator: BaseEstimator, X: Any, *, reset: bool) -> Source:
    """Return ``X`` as rows of numbers, and record or check its columns. No value is checked."""
    if not reset:
        is_plain = type(X) is np.ndarray and X.dtype.kind == "f" and X.ndim == 2 and len(X)
        known = vars(estimator)
        # scikit-learn's checks take longer than predicting a few rows does.
        if (
            is_plain
            and X.shape[1] == known.get("n_features_in_")
            and "feature_names_in_" not in known
        ):
            return X
        check_is_fitted(estimator)
    if _is_batches(X):
        return _as_stream(estimator, X, reset)
    if not isinstance(X, jax.Array):
        return _as_numbers(estimator, X, reset)
    X = inputs.as_table(X)
    validate_data(estimator, X, reset=reset, skip_check_array=True)
    mesh = devices.mesh_of(X)
    return X if mesh is None else jax.device_put(X, devices.layout(mesh, len(X) % mesh.size == 0))


def for_fitting(
    estimator: BaseEstimator, X: Any, *, reset: bool = True, allow_gaps: bool = False
) -> Source:
    """``validate``, with every value checked."""
    X = validate(estimator, X, reset=reset)
    sources.has_gaps(X, allow_gaps)
    return X
