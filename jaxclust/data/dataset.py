"""A user's checked rows with their weights, and the table that they become on the device."""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxclust.core import devices, tiling
from jaxclust.core.arrays import device_dtype
from jaxclust.core.backend import Backend
from jaxclust.core.programs import compiled
from jaxclust.data import padding, sources
from jaxclust.data.chunks import Chunks
from jaxclust.data.standardizer import Standardizer, centre_and_spread
from jaxclust.data.tables import Table

# The units are found from about so many cells, and from so many rows if they will be rounded.
_SCALE_CELLS, _SCALE_ROWS = 2**14, 2**8
_FARTHEST = 1e14


@compiled()
def _measured(X: Array, weights: Array) -> tuple[Array, Array]:
    return centre_and_spread(X, weights, ~jnp.isnan(X))


def _centre_and_spread(X: Any, weights: np.ndarray) -> np.ndarray:
    """As float64 ``[2, d]``, with NaN for a column that has no value."""
    if isinstance(X, jax.Array):
        found = devices.to_host(_measured(X, (weights / weights.max()).astype(X.dtype)))
        return np.where(devices.to_host(jnp.isnan(X).all(axis=0)), np.nan, np.array(found, float))
    # One layout, so that the sums round alike however the user's table lies in memory.
    is_gap = np.isnan(X := np.asarray(X, np.float64, order="F"))
    found = centre_and_spread(X, weights, ~is_gap if is_gap.any() else None)
    return np.where(is_gap.all(axis=0), np.nan, found)


@compiled("n_rows")
def _pad_on_device(X: Array, weights: Array, packed: Array, n_rows: int) -> Array:
    return tiling.pad(jnp.where(weights[:, None] > 0, padding.transform(X, packed), 0), n_rows)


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


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Rows to fit.

    Attributes:
        X: With NaN in missing cells.
        weights: One float64 for each row.
        mesh: The devices that share the work, or None.
        working_bytes: The host's memory for a fit. A table that needs more is streamed.
    """

    X: sources.Source
    weights: np.ndarray
    mesh: Any = None
    working_bytes: float = sources.WORKING_BYTES

    @functools.cached_property
    def backend(self) -> Backend:
        """The device that the fit runs on."""
        return Backend.of(self.X, mesh=self.mesh)

    @functools.cached_property
    def n_present(self) -> int:
        """The rows that have weight."""
        return int(np.count_nonzero(self.weights))

    @functools.cached_property
    def shares(self) -> np.ndarray:
        """The weights, divided by the largest."""
        return self.weights if (largest := self.weights.max()) == 1 else self.weights / largest

    @property
    def n_rows(self) -> float:
        """The sum of the weights, or the number of rows that have any if that is more."""
        return max(float(self.weights.sum()), self.n_present)

    @property
    def is_streamed(self) -> bool:
        """Whether a fit has to take the rows a chunk at a time."""
        return sources.is_streamed(self.X, self.working_bytes)

    def sample_size(self, wanted: int, least: int) -> int:
        """As many of the ``wanted`` rows as fit in memory, but never too few to search on."""
        return max(min(wanted, sources.most_rows(self.X, self.working_bytes)), least)

    def take(self, rows: np.ndarray, weights: np.ndarray) -> "Dataset":
        """The rows at ascending positions, in memory and with new weights."""
        return Dataset(sources.take(self.X, rows), weights, self.mesh, math.inf)

    def chunks(self, standardizer: Standardizer) -> Chunks:
        """Passes over all rows, in these units."""
        return Chunks(self.X, standardizer, True, self.mesh)

    def standardizer(self, one_scale: bool, is_rounded: bool = False) -> Standardizer:
        """The origin and the units of rows in memory, from a few where those tell enough."""
        X, weights = self.X, self.weights
        rows = np.arange(len(X)) if self.n_present == len(X) else np.flatnonzero(weights)
        most = _SCALE_ROWS if is_rounded else max(_SCALE_ROWS, _SCALE_CELLS // X.shape[1])
        few = rows[:: -(-len(rows) // most)]
        found = _centre_and_spread(X if len(few) == len(X) else X[few], weights[few])
        if len(few) < len(rows) and len(doubtful := np.flatnonzero(~(found[1] > 0))):
            found[:, doubtful] = _centre_and_spread(X[:, doubtful][rows], weights[rows])
        if (is_empty := np.isnan(found[0])).any():
            raise ValueError(
                f"Column {is_empty.argmax()} of X has no value: it is NaN in every row."
            )
        standardizer = Standardizer.of(found[0], found[1], one_scale)
        return standardizer.rounded() if is_rounded else standardizer

    def table(self, standardizer: Standardizer, wide: bool = True) -> Table:
        """Rows in memory, padded to a ``padding.bucket``. The host drops those of weight 0."""
        X, weights, mesh = self.X, self.weights, self.mesh
        if self.n_present < len(X) and not isinstance(X, jax.Array):
            X, weights = X[weights > 0], weights[weights > 0]
        size = padding.bucket(len(X), wide) if mesh is None else tiling.round_up(len(X), mesh.size)
        amounts = np.zeros(size, device_dtype())
        amounts[: len(X)] = weights
        if isinstance(X, jax.Array):
            values: Any = _pad_on_device(X, amounts[: len(X)], standardizer.packed(), size)
        else:
            values = padding.pad(X, standardizer, size)
        observed = None
        if _check_reach(values, X):
            observed = values == values
            values = values.__array_namespace__().where(observed, values, 0)
        return Table.of(values, amounts, observed, standardizer, self.backend)
