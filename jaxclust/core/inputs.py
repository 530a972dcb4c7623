"""Checks on what callers pass in.

Shapes are always checked. Values are checked when they are on the host, where that costs no
device work; values that are traced or on a device show their faults in a result's status.
"""

import numbers
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

F = TypeVar("F", bound=Callable)

_LARGEST_COUNT = 2 * 10**9


def check_count(name: str, value: Any, least: int = 1) -> int:
    """Return ``value`` as an int, if it is a whole number of at least ``least``."""
    if isinstance(value, jax.core.Tracer):
        raise ValueError(f"{name} cannot be traced. Make it a static argument of jit or vmap.")
    if isinstance(value, np.ndarray | jax.Array) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def check_choice(name: str, value: Any, choices: Collection[str]) -> str:
    """Return ``value``, if it is one of the choices."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")
    return value


def as_count(name: str, value: Any) -> Any:
    """A positive count that may be traced, as an int32."""
    if isinstance(value, jax.Array):
        if value.ndim:
            raise ValueError(f"{name} must be one whole number, not of the shape {value.shape}.")
        return value.astype(jnp.int32)
    if (count := check_count(name, value)) > _LARGEST_COUNT:
        raise ValueError(f"{name} may be at most {_LARGEST_COUNT:,}, not {count:,}.")
    return np.int32(count)


def as_limit(name: str, value: Any) -> Any:
    """A limit of 0 or more that may be traced, as an int32. On a device, a negative one is 0."""
    if isinstance(value, jax.Array):
        return jnp.clip(as_count(name, value), 0, _LARGEST_COUNT)
    return np.int32(min(check_count(name, value, 0), _LARGEST_COUNT))


def as_tuple(value: Any) -> tuple:
    """The items of a list, tuple, range, array or pandas index. Anything else is one item."""
    if getattr(value, "shape", ()) and hasattr(value, "tolist"):
        return tuple(value if isinstance(value, jax.core.Tracer) else value.tolist())
    return tuple(value) if isinstance(value, list | tuple | range) else (value,)


def named_function(name: str, value: Any, functions: Mapping[str, F]) -> F:
    """The function that a name stands for, or the function that was given."""
    if callable(value):
        return value
    if not isinstance(value, str) or value not in functions:
        raise ValueError(
            f"{name} must be a function or one of {', '.join(functions)}, not {value!r}."
        )
    return functions[value]


def check_amount(name: str, value: Any) -> float:
    """Return ``value`` as a float, if it is a finite number that is not negative."""
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < np.inf:
        raise ValueError(f"{name} must be a number of at least 0, not {value!r}.")
    return float(value)


def check_finite(X: np.ndarray, allow_gaps: bool = False, first_row: int = 0) -> None:
    """Name the first cell of a table that is infinite, or NaN where gaps are not allowed."""
    step = max(2**18 // X.shape[1], 1)
    for start in range(0, len(X), step):
        part = X[start : start + step]
        if np.isinf(part).any() if allow_gaps else not np.isfinite(part).all():
            row, column = np.argwhere(np.isinf(part) if allow_gaps else ~np.isfinite(part))[0]
            cause = "NaN (a missing value)" if np.isnan(part[row, column]) else "infinity"
            place = f"row {first_row + start + row}, column {column}"
            raise ValueError(f"X contains {cause} at {place}. Drop or fill it.")


def check_weights(weights: Any, n_rows: int, name: str = "weights") -> Any:
    """Return one weight for each row, all of them usable. A single number is every row's."""
    if not isinstance(weights, jax.Array):
        weights = np.asarray(weights, np.float64)
        if not np.isfinite(weights).all() or (weights < 0).any():
            raise ValueError(f"{name} must be finite and not negative.")
        if not weights.any():
            raise ValueError(f"{name} must not be all zero: no row has any weight.")
        if not 1e-20 <= weights.max() <= 1e20:
            raise ValueError(
                f"The largest of {name} is {weights.max():g}, outside 1e-20 to 1e20. Rescale them."
            )
    if weights.ndim == 0:
        return weights.__array_namespace__().broadcast_to(weights, (n_rows,))
    if weights.shape != (n_rows,):
        raise ValueError(f"{name} must have shape ({n_rows},), one per row, not {weights.shape}.")
    return weights


def as_table(X: Any, min_rows: int = 1, needed_for: str = "") -> Float[Array, "rows columns"]:
    """Return ``X``, where it is, as float32, or of float64 where it is that and x64 is on."""
    if hasattr(X, "toarray") or hasattr(X, "todense"):
        raise ValueError("X is sparse, and only dense tables can be clustered. Use X.toarray().")
    if np.ma.is_masked(X):
        raise ValueError("X has masked cells. Fill them, or give a mixture observed=~X.mask.")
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
    return X.astype(jax.dtypes.canonicalize_dtype(float if X.dtype == float else "f4"), copy=False)


def as_gappy_table(
    X: Any, observed: Any, min_rows: int = 1, needed_for: str = ""
) -> tuple[Array, Array | None]:
    """Return a table with zeros in its missing cells, and its mask of observed cells or None."""
    if observed is not None:
        xp = jnp if isinstance(X, jax.Array) or isinstance(observed, jax.Array) else np
        X, observed = xp.asarray(X), xp.asarray(observed)
        if observed.shape != X.shape or observed.dtype != bool:
            raise ValueError(
                f"observed must be True or False for each cell of X {X.shape}, "
                f"not {observed.dtype} of shape {observed.shape}."
            )
        X = xp.where(observed, X, xp.zeros((), X.dtype))
    return as_table(X, min_rows, needed_for), observed


def as_weights(weights: Any, X: Array) -> Float[Array, " rows"] | None:
    """Return checked row weights in the dtype of ``X``. None stands for all ones."""
    return None if weights is None else check_weights(weights, len(X)).astype(X.dtype)


def as_classes(y: Any, n_rows: int, n_classes: int) -> Int[Array, " rows"]:
    """Return one class number for each row, in which -1 marks an absent row."""
    if not isinstance(y, jax.Array):
        y = np.asarray(y)
    if y.shape != (n_rows,):
        raise ValueError(f"y must have shape ({n_rows},), one class per row of X, not {y.shape}.")
    if y.dtype.kind not in "iub":
        raise ValueError(f"y must hold whole class numbers, not text or continuous {y.dtype}.")
    if isinstance(y, np.ndarray) and (y.min() < -1 or y.max() >= n_classes):
        raise ValueError(f"y must be below n_classes={n_classes}, and -1 or more.")
    return y.astype(np.int32)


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
