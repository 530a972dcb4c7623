"""Checks on what callers pass in.

Shapes are always checked. Values are checked when they are on the host, where that costs no
device work; values that are traced or on a device show their faults in a result's status.
"""

import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int


def check_count(name: str, value: Any, least: int = 1) -> int:
    """Return ``value`` as an int, if it is a whole number of at least ``least``."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def check_finite(X: np.ndarray) -> None:
    """Name the first cell of a table that is NaN or infinite."""
    if not np.isfinite(X).all():
        row, column = np.argwhere(~np.isfinite(X))[0]
        cause = "NaN (a missing value)" if np.isnan(X[row, column]) else "infinity"
        raise ValueError(f"X contains {cause} at row {row}, column {column}. Drop or fill it.")


def check_weights(weights: Any, n_rows: int, name: str = "weights") -> Any:
    """Return one weight for each row, all of them usable."""
    if not isinstance(weights, jax.Array):
        weights = np.asarray(weights, np.float64)
        if not np.isfinite(weights).all() or (weights < 0).any():
            raise ValueError(f"{name} must be finite and not negative.")
        if not weights.any():
            raise ValueError(f"{name} must not be all zero: no row has any weight.")
    if weights.shape != (n_rows,):
        raise ValueError(f"{name} must have shape ({n_rows},), one per row, not {weights.shape}.")
    return weights


def as_table(X: Any, min_rows: int = 1, needed_for: str = "") -> Float[Array, "rows columns"]:
    """Return ``X`` as a JAX array of float32, or of float64 where it is that and x64 is on."""
    if not isinstance(X, jax.Array):
        X = np.asarray(X)
    if not any(jnp.issubdtype(X.dtype, kind) for kind in (jnp.floating, jnp.integer, jnp.bool_)):
        raise ValueError(f"X must hold real numbers, not text or other values (dtype {X.dtype}).")
    if X.ndim != 2:
        raise ValueError(f"X must have shape [rows, columns], not {X.shape}.")
    if X.size == 0:
        raise ValueError(f"X is empty: its shape is {X.shape}.")
    if len(X) < min_rows:
        raise ValueError(f"X has {len(X)} rows, fewer than {needed_for}={min_rows}.")
    if isinstance(X, np.ndarray):
        check_finite(X)
    return jnp.asarray(X, float if X.dtype == np.float64 else jnp.float32)


def as_weights(weights: Any, X: Array) -> Float[Array, " rows"] | None:
    """Return checked row weights in the dtype of ``X``. None stands for all ones."""
    return None if weights is None else jnp.asarray(check_weights(weights, len(X)), X.dtype)


def as_row_indices(name: str, indices: Any, n_rows: int) -> Int[Array, "candidates k"]:
    """Return a batch of sets of rows, in which -1 marks an unused place."""
    if not isinstance(indices, jax.Array):
        indices = np.asarray(indices)
    if indices.ndim != 2 or indices.size == 0 or not jnp.issubdtype(indices.dtype, jnp.integer):
        raise ValueError(
            f"{name} must be whole numbers of shape [candidates, k], "
            f"not {indices.dtype} of shape {indices.shape}."
        )
    if isinstance(indices, np.ndarray) and (indices.min() < -1 or indices.max() >= n_rows):
        raise ValueError(f"{name} must be row indices below {n_rows}, or -1 for an unused place.")
    return jnp.asarray(indices, jnp.int32)
