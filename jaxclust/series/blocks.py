"""From a user's collection of series to padded blocks."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxclust.core.arrays import device_dtype
from jaxclust.core.backend import Backend
from jaxclust.series.pipeline import Block

MAX_FRAMES = 2**22
_BLOCK_FRAMES = 2**13
_MOST_SERIES = 64
_LARGEST = 1e30


def _one(series: Any, index: int, n_channels: int | None, may_be_empty: bool) -> np.ndarray:
    try:
        values = np.ma.filled(np.ma.asarray(series, np.float64), np.nan)
    except (TypeError, ValueError):
        raise ValueError(
            f"Series {index} is not an array of numbers whose channels have one length."
        ) from None
    values = values[None] if values.ndim == 1 else values
    if values.ndim != 2 or not len(values) or not (values.size or may_be_empty):
        raise ValueError(
            f"Series {index} must have the shape [channels, time], not {values.shape}."
        )
    if n_channels not in (None, len(values)):
        raise ValueError(
            f"Series {index} has {len(values)} channels, and {n_channels} are expected."
        )
    if values.shape[1] > MAX_FRAMES:
        raise ValueError(f"Series {index} has {values.shape[1]:,} frames, over {MAX_FRAMES:,}.")
    if not np.abs(values).max(initial=0) < _LARGEST:
        channel, frame = np.argwhere(~(np.abs(values) < _LARGEST))[0]
        cell = values[channel, frame]
        raise ValueError(
            f"Series {index} has {'NaN' if np.isnan(cell) else cell} in channel {channel}, at "
            f"frame {frame}. Fill it. Series of unequal length go in a list, without padding."
        )
    return values


def validate(X: Any, n_channels: int | None, may_be_empty: bool = False) -> list[np.ndarray]:
    """Each series as float64 ``[channels, time]``. A row of a 2-D array is a univariate series."""
    if hasattr(X, "toarray"):
        raise ValueError("X is sparse, and series have to be dense. Use X.toarray().")
    if not isinstance(X, list | tuple):
        X = np.asanyarray(X)
        if X.ndim not in (2, 3) and (X.ndim != 1 or X.dtype != object):
            raise ValueError(
                "X must be [series, channels, time], [series, time], or a list of "
                f"[channels, time], not of the shape {X.shape}."
            )
    if not len(X):
        raise ValueError("X is empty: it has no series.")
    n_channels = n_channels or len(_one(X[0], 0, None, may_be_empty))
    return [_one(series, i, n_channels, may_be_empty) for i, series in enumerate(X)]


def padded_length(n_frames: int) -> int:
    """The next of 16, 24, 32, 48 and so on."""
    power = max(1 << max(n_frames - 1, 1).bit_length(), 16)
    return power * 3 // 4 if power > 16 and n_frames <= power * 3 // 4 else power


def pad(collection: list[np.ndarray], origin: np.ndarray, n_series: int, n_frames: int) -> Block:
    """One block, in which the spare series have length 0."""
    raw, lengths = np.zeros((n_series, len(origin), n_frames)), np.zeros(n_series, np.int32)
    for i, series in enumerate(collection):
        lengths[i] = series.shape[1]
        raw[i, :, : lengths[i]] = series
    dtype = device_dtype()
    centred = (raw - origin[:, None]).astype(dtype)
    return Block._make([raw.astype(dtype), centred, lengths, Backend.of(None)])


def cut(collection: list[np.ndarray], origin: np.ndarray) -> Iterator[tuple[np.ndarray, Block]]:
    """Each block with the positions of its series. A series' own length alone decides its shape."""
    sizes = np.array([padded_length(series.shape[1]) for series in collection])
    for n_frames in np.unique(sizes).tolist():
        n_series = min(max(1 << (_BLOCK_FRAMES // n_frames).bit_length() >> 1, 1), _MOST_SERIES)
        chosen = np.flatnonzero(sizes == n_frames)
        for some in np.split(chosen, range(n_series, len(chosen), n_series)):
            yield some, pad([collection[i] for i in some], origin, n_series, n_frames)
