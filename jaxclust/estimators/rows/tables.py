"""From rows that fit in memory to a padded table on which a compiled search can run."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental import multihost_utils
from sklearn.utils import check_random_state

from jaxclust.core import devices, tiling
from jaxclust.core.programs import compiled
from jaxclust.estimators.rows import frames
from jaxclust.estimators.rows.frames import Frame
from jaxclust.mixture import models

ONE_SCALE, OWN_SCALES = 1.0, math.inf
# Columns keep their relative sizes up to a ratio that float32 can square.
_MOST_RATIO = 2.0**24
_SMALL_BUCKETS = (2**10, 2**13, 2**16)
_MEDIAN_ROWS = 256
_FARTHEST = 1e14


class Padded(NamedTuple):
    """A table in a frame, padded with weight 0.

    Attributes:
        observed: False in each missing cell, or None if there is none.
        log_volume: What a mean log-density loses on the way back to the user's units.
    """

    X: Any
    weights: np.ndarray
    observed: Any
    frame: Frame
    log_volume: float

    @property
    def unit(self) -> np.ndarray:
        """What 1 in the user's units has become in each column."""
        return np.clip(1 / self.frame.scale, 1e-30, 1e30).astype(self.X.dtype)


def ratio_for(names: Sequence[str]) -> float:
    """The ``most_ratio`` for mixtures of these models."""
    return ONE_SCALE if models.are_round(names) else _MOST_RATIO


def bucket(n_rows: int, wide: bool = True) -> int:
    """The padded size. With ``wide``, small tables share few, since compiling is their cost."""
    sizes = _SMALL_BUCKETS if wide else _SMALL_BUCKETS[:1]
    return next((size for size in sizes if n_rows <= size), 1 << (n_rows - 1).bit_length())


def _typical(X: Any, present: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Each column's median and usual distance from it, from a few rows where those tell enough."""
    rows = np.arange(len(X)) if present is None else present
    some = devices.to_host(X[rows[:: -(-len(rows) // _MEDIAN_ROWS)]]).astype(np.float64)
    columns, counts = np.arange(X.shape[1]), np.sum(~np.isnan(some), axis=0)
    origin = np.sort(some, axis=0)[counts // 2, columns]
    distances = np.sort(np.abs(some - origin), axis=0)
    middles = (np.sum(distances == 0, axis=0) + counts - 1) // 2
    spread = distances[middles, columns]
    if len(doubtful := np.flatnonzero(~(spread > 0))):
        cells, xp = X[:, doubtful][rows], X.__array_namespace__()
        is_gap = xp.isnan(cells)
        low, high = (
            devices.to_host(extreme(xp.where(is_gap, far, cells), axis=0)).astype(np.float64)
            for extreme, far in ((xp.min, np.inf), (xp.max, -np.inf))
        )
        if np.isinf(low).any():
            column = doubtful[np.argmax(low)]
            raise ValueError(f"Column {column} of X has no value: it is NaN in every row.")
        origin[doubtful] = np.where(counts[doubtful] > 0, origin[doubtful], low)
        spread[doubtful] = high - low
    return origin, spread


@compiled("n_rows")
def _pad_on_device(X: Array, weights: Array, packed: Array, n_rows: int) -> Array:
    return tiling.pad(jnp.where(weights[:, None] > 0, frames.enter(X, packed), 0), n_rows)


def _check_reach(padded: Any, X: Any) -> bool:
    """Refuse a cell that float32 cannot square. Returns whether there are gaps."""
    low, high = float(padded.min()), float(padded.max())
    if not max(-low, high) < _FARTHEST and (is_far := abs(padded) >= _FARTHEST).any():
        row, column = np.argwhere(devices.to_host(is_far))[0]
        raise ValueError(
            f"X holds {float(X[row, column]):g} in column {column}, over {_FARTHEST:g} times as "
            "far out as most rows are. If it stands for a missing value, use NaN or drop its row."
        )
    return math.isnan(low)


def for_fitting(
    X: Any,
    weights: np.ndarray,
    most_ratio: float = ONE_SCALE,
    *,
    wide: bool = True,
    centre: bool = True,
    mesh: Any = None,
) -> Padded:
    """Move the rows to where the cast loses least. On the host, those of weight 0 are dropped.

    Scales are powers of two, which round nothing. A column gets one of its own if it is more than
    ``most_ratio`` times narrower than the widest.
    """
    present = None if weights.min() > 0 else np.flatnonzero(weights)
    if present is not None and not isinstance(X, jax.Array):
        X, weights, present = X[present], weights[present], None
    d, mesh = X.shape[1], mesh or devices.mesh_of(X)
    n_rows = bucket(len(X), wide) if mesh is None else tiling.round_up(len(X), mesh.size)
    origin, spread = _typical(X, present) if centre else (np.zeros(d), np.zeros(d))
    spread = np.where(spread > 0, spread, spread.max() or 1)
    spread = spread if most_ratio == OWN_SCALES else np.minimum(spread.max(), spread * most_ratio)
    frame = Frame(
        origin, Frame.near(origin, spread.max() if most_ratio == ONE_SCALE else spread).scale
    )
    padded_weights = np.zeros(n_rows, frames.device_dtype())
    padded_weights[: len(X)] = weights
    if isinstance(X, jax.Array):
        padded: Any = _pad_on_device(X, padded_weights[: len(X)], frame.packed(), n_rows)
    else:
        padded = frames.pad(X, frame, n_rows)
    observed, shares = None, np.ones(d)
    if _check_reach(padded, X):
        observed = padded == padded
        amounts = (padded_weights / weights.sum()).astype(padded.dtype)[:, None]
        shares = devices.to_host((observed.astype(padded.dtype) * amounts).sum(0, dtype=float))
    return Padded(padded, padded_weights, observed, frame, float(shares @ np.log(frame.scale)))


def make_key(random_state: Any, mesh: Any = None) -> Array:
    """A JAX key from None, an int or a NumPy ``RandomState``, as scikit-learn reads them."""
    bits = check_random_state(random_state).randint(2**32, size=2, dtype=np.uint32)
    if mesh is not None and devices.as_mesh(mesh).is_multi_process:
        bits = multihost_utils.broadcast_one_to_all(bits)
    return as_key(bits)


def as_key(bits: Any) -> Array:
    """The key that two 32-bit numbers stand for."""
    return jax.random.wrap_key_data(bits, impl="threefry2x32")
