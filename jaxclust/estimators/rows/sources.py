"""The kinds of table that estimators take: in memory or mapped, on a device, or in batches."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import sklearn
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxclust.core import devices, inputs

# What a fit in memory takes for each cell, with its padded, standardised and tiled copies.
_BYTES_PER_CELL = 32
_PIECE_CELLS = 2**20


class Stream:
    """Rows that can only be read in order, as often as needed."""

    def __init__(self, read: Callable[[], Iterable[np.ndarray]]) -> None:
        self._read = read
        seen = [(len(batch), batch.shape[1], batch.dtype) for batch in read()]
        if not (n_rows := sum(length for length, _, _ in seen)):
            raise ValueError("X is empty: none of its batches has a row.")
        self.shape = (n_rows, seen[0][1])
        self.dtype = np.result_type(*{dtype for _, _, dtype in seen})

    def __len__(self) -> int:
        return self.shape[0]

    def pieces(self, size: int) -> Iterator[np.ndarray]:
        """The rows, ``size`` at a time. They are copies, since a source may reuse its buffer."""
        parts, n_seen = [], 0
        for batch in self._read():
            if n_seen + len(batch) > len(self):
                n_seen += len(batch)
                break
            while len(batch):
                part, batch = np.split(batch, [size - n_seen % size])
                parts.append(part.copy())
                n_seen += len(part)
                if n_seen % size == 0 or n_seen == len(self):
                    yield np.concatenate(parts, dtype=self.dtype)
                    parts = []
        if n_seen != len(self):
            raise ValueError(
                f"X had {len(self)} rows when it was first read, and now it has "
                f"{'more' if n_seen > len(self) else n_seen}. It has to repeat the same batches."
            )


Rows = Any
"""A NumPy array, a JAX array or a ``Stream``."""


def most_rows(n_columns: int) -> int:
    """How many rows a fit holds at once: scikit-learn's ``working_memory``, or the device's."""
    n_bytes = sklearn.get_config()["working_memory"] * 2**20
    if not devices.on_cpu():
        n_bytes = max(n_bytes, devices.free_bytes())
    return max(int(n_bytes) // (_BYTES_PER_CELL * n_columns), 1)


def is_streamed(X: Rows) -> bool:
    """Whether a fit has to take this table a chunk at a time."""
    return isinstance(X, Stream) or (isinstance(X, np.ndarray) and len(X) > most_rows(X.shape[1]))


def pieces(X: Rows, size: int | None = None) -> Iterator[tuple[slice, Any]]:
    """The rows in order, with their positions. A table on a device is one piece."""
    size = len(X) if isinstance(X, jax.Array) else size or max(_PIECE_CELLS // X.shape[1], 1)
    places = (slice(start, min(start + size, len(X))) for start in range(0, len(X), size))
    if isinstance(X, Stream):
        return ((place, piece) for piece, place in zip(X.pieces(size), places, strict=True))
    return ((place, X if size >= len(X) else X[place]) for place in places)


def take(X: Rows, indices: np.ndarray) -> Any:
    """The rows at ascending ``indices``."""
    if not isinstance(X, Stream):
        return X[indices]
    return np.concatenate(
        [
            piece[indices[slice(*np.searchsorted(indices, [at.start, at.stop]))] - at.start]
            for at, piece in pieces(X)
        ]
    )


def mapped(function: Callable[[Any, int], Any], X: Rows) -> Rows:
    """Apply ``function(rows, position of the first)``, as the rows are read if they are many."""
    if not is_streamed(X):
        return function(X, 0)
    return Stream(lambda: (function(piece, at.start) for at, piece in pieces(X)))


def check_values(piece: Any, first_row: int, allow_gaps: bool) -> bool:
    """Refuse infinity, and NaN unless gaps are allowed. Returns whether there are gaps."""
    if piece.dtype.kind in "iub" or np.isfinite([float(piece.min()), float(piece.max())]).all():
        return False
    if not isinstance(piece, jax.Array) or not allow_gaps or jnp.isinf(piece).any():
        inputs.check_finite(devices.to_host(piece), allow_gaps, first_row)
    return True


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


def _as_stream(estimator: BaseEstimator, X: Any, reset: bool) -> Rows:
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
    if len(stream) > most_rows(stream.shape[1]):
        return stream
    (whole,) = stream.pieces(len(stream))
    return whole


def validate(estimator: BaseEstimator, X: Any, *, reset: bool) -> Rows:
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
) -> Rows:
    """``validate``, with every value checked."""
    X = validate(estimator, X, reset=reset)
    for at, piece in pieces(X):
        check_values(piece, at.start, allow_gaps)
    return X


def validate_weights(
    sample_weight: Any, n_rows: int, least: int = 0, needed_for: str = ""
) -> np.ndarray:
    """One float64 weight for each row, of which at least ``least`` are above 0."""
    weights, n_present = np.broadcast_to(1.0, n_rows), n_rows
    if sample_weight is not None:
        given = (
            devices.to_host(sample_weight)
            if isinstance(sample_weight, jax.Array)
            else sample_weight
        )
        weights = inputs.check_weights(np.asarray(given), n_rows, "sample_weight")
        n_present = int(np.count_nonzero(weights))
    if n_present < least:
        raise ValueError(
            f"X has {n_present} rows (n_samples={n_present}), fewer than {needed_for}={least}."
        )
    return weights


def count_distinct(X: Rows, weights: np.ndarray, enough: int) -> int:
    """The number of distinct rows that have weight, or some number from ``enough`` up."""
    if isinstance(X, jax.Array):
        few = np.flatnonzero(weights)[: 8 * enough]
        found = count_distinct(devices.to_host(X[few]), weights[few], enough)
        return found if found >= enough else count_distinct(devices.to_host(X), weights, enough)
    seen: set[bytes] = set()
    for at, piece in pieces(X):
        for rows in (slice(8 * enough), slice(None)):
            # Adding 0 turns a negative zero into the positive one.
            some = np.ascontiguousarray(piece[rows][weights[at][rows] > 0] + 0)
            seen.update(np.unique(some.view(f"V{some.itemsize * X.shape[1]}"))[:enough].tolist())
            if len(seen) >= enough:
                return len(seen)
    return len(seen)
