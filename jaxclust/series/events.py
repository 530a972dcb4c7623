"""What a metafeature is, and the events that it finds in a batch of padded series."""

import abc
import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxclust.core import inputs

TIME_POWERS = {"time": 1, "start": 1, "duration": 1, "slope": -1}
"""A parameter of one of these names is in frames to this power."""
LEVELS = ("value", "mean")
"""A parameter of one of these names moves with the series when a constant is added."""


class Events(NamedTuple):
    """Each series' events, in a fixed number of places. It is quickest if the real ones lead.

    Attributes:
        parameters: A number for each of the metafeature's parameters.
        present: Which places hold an event.
        spans: The first and the last frame of each, for explanations.
    """

    parameters: Float[Array, "series places parameters"]
    present: Bool[Array, "series places"]
    spans: Int[Array, "series places 2"]


@dataclasses.dataclass(frozen=True)
class Metafeature(abc.ABC):
    """A kind of event. To add one, subclass this as a frozen dataclass.

    Attributes:
        name: A noun, as in "has a local maximum".
        parameters: Their names. "time", "start", "duration" and "slope" follow relative time.
        reads: "views" is each smoothed and differenced view of a channel, less a constant that
            is added back to "value" and "mean". "channel" is each channel as it was given.
            "series" is all channels at once, as ``[series, channels, time]``.
    """

    name: ClassVar[Any]
    parameters: ClassVar[Any]
    reads: ClassVar[str] = "channel"

    @abc.abstractmethod
    def __call__(
        self, values: Float[Array, "series time"], lengths: Int[Array, " series"]
    ) -> Events:
        """Find the events, with JAX. Frames from ``lengths`` on may hold anything."""


def frames_of(values: Array) -> Int[Array, "series time"]:
    """Each cell's position in time."""
    return lax.broadcasted_iota(jnp.int32, values.shape, values.ndim - 1)


def at(values: Float[Array, "series time"], frames: Int[Array, "series n"]) -> Array:
    """Each series' values at its own frames."""
    return jnp.take_along_axis(values, frames, axis=1, mode="clip")


def positions(flags: Bool[Array, "series time"], size: int) -> tuple[Array, Array]:
    """Where each series' first ``size`` flags are set, and which of those places are real."""
    ranks = jnp.cumsum(flags.astype(jnp.int32), axis=1)
    places = jnp.where(flags, ranks - 1, size)

    def gather(own: Array) -> Array:
        frames = jnp.arange(len(own), dtype=jnp.int32)
        return jnp.zeros(size, jnp.int32).at[own].set(frames, mode="drop")

    return jax.vmap(gather)(places), jnp.arange(size, dtype=jnp.int32)[None] < ranks[:, -1:]


def runs_of(flags: Bool[Array, "series time"]) -> tuple[Array, Array, Array]:
    """Each stretch of set flags: its first position, the one after its last, and if it is real."""
    changes = jnp.pad(flags, [(0, 0), (1, 0)]) != jnp.pad(flags, [(0, 0), (0, 1)])
    ends, is_real = positions(changes, changes.shape[1] // 2 * 2)
    return ends[:, ::2], ends[:, 1::2], is_real[:, ::2]


def by_series(parameters: Any, series_ids: Any, n_series: int | None = None) -> list[np.ndarray]:
    """Turn a table of your own events into the input of an estimator that has ``Given``.

    Args:
        parameters: ``[events, parameters]``.
        series_ids: The position of each event's series, from 0.
        n_series: The number of series, if the last ones have no events.

    Examples:
        >>> from jaxclust import series
        >>> [one.shape for one in series.by_series([(3, 1), (9, 4), (4, 4)], (0, 0, 2))]
        [(2, 2), (2, 0), (2, 1)]
    """
    if n_series is not None:
        n_series = inputs.check_count("n_series", n_series)
    table, ids = np.asarray(parameters, np.float64), np.asarray(series_ids)
    if table.ndim != 2 or ids.shape != table.shape[:1]:
        raise ValueError(
            f"Give parameters [events, parameters] and an id for each event, not {table.shape} "
            f"and {ids.shape}."
        )
    if (
        ids.dtype.kind not in "iu"
        or ids.min(initial=0) < 0
        or ids.max(initial=0) >= (n_series or np.inf)
    ):
        raise ValueError("series_ids must be whole numbers from 0, and below n_series.")
    ends = np.cumsum(np.bincount(ids, minlength=n_series or 0))
    return np.split(table[np.argsort(ids, kind="stable")].T, ends[:-1], axis=1)
