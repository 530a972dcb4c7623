"""The kinds of table that estimators take: in memory or mapped, on a device, or in batches."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxclust.core import devices, inputs
from jaxclust.core.backend import Backend

WORKING_BYTES = 2**30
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


Source = Any
"""A NumPy array, a JAX array or a ``Stream``."""


def most_rows(X: Source, working_bytes: float) -> int:
    """How many rows a fit holds at once, in the host's working memory or half an accelerator's."""
    n_bytes = max(min(working_bytes, 2**62), (Backend.of(X).device_bytes or 0) // 2)
    return max(int(n_bytes) // (_BYTES_PER_CELL * X.shape[1]), 1)


def is_streamed(X: Source, working_bytes: float) -> bool:
    """Whether a fit has to take this table a chunk at a time."""
    is_large = isinstance(X, np.ndarray) and len(X) > most_rows(X, working_bytes)
    return is_large or isinstance(X, Stream)


def pieces(X: Source, size: int | None = None) -> Iterator[tuple[slice, Any]]:
    """The rows in order, with their positions. A table on a device is one piece."""
    size = len(X) if isinstance(X, jax.Array) else size or max(_PIECE_CELLS // X.shape[1], 1)
    places = (slice(start, min(start + size, len(X))) for start in range(0, len(X), size))
    if isinstance(X, Stream):
        return ((place, piece) for piece, place in zip(X.pieces(size), places, strict=True))
    return ((place, X if size >= len(X) else X[place]) for place in places)


def take(X: Source, indices: np.ndarray) -> Any:
    """The rows at ascending ``indices``."""
    if not isinstance(X, Stream):
        return X[indices]
    return np.concatenate(
        [
            piece[indices[slice(*np.searchsorted(indices, [at.start, at.stop]))] - at.start]
            for at, piece in pieces(X)
        ]
    )


def mapped(function: Callable[[Any, int], Any], X: Source, working_bytes: float) -> Source:
    """Apply ``function(rows, position of the first)``, as the rows are read if they are many."""
    if not is_streamed(X, working_bytes):
        return function(X, 0)
    return Stream(lambda: (function(piece, at.start) for at, piece in pieces(X)))


def check_values(piece: Any, first_row: int, allow_gaps: bool) -> bool:
    """Refuse infinity, and NaN unless gaps are allowed. Returns whether there are gaps."""
    if piece.dtype.kind in "iub" or np.isfinite([float(piece.min()), float(piece.max())]).all():
        return False
    if not isinstance(piece, jax.Array) or not allow_gaps or jnp.isinf(piece).any():
        inputs.check_finite(devices.to_host(piece), allow_gaps, first_row)
    return True


def has_gaps(X: Source, allow_gaps: bool = True) -> bool:
    """``check_values`` for a whole table."""
    return any([check_values(piece, at.start, allow_gaps) for at, piece in pieces(X)])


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


def count_distinct(X: Source, weights: np.ndarray, enough: int) -> int:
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
