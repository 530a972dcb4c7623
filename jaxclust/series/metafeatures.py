"""The built-in kinds of event."""

import dataclasses
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array, lax

from jaxclust.core import inputs
from jaxclust.series.events import Events, Metafeature, at, frames_of, positions, runs_of


def _events(present: Array, first: Array, last: Array, *parameters: Array) -> Events:
    stacked = jnp.stack([one.astype(parameters[0].dtype) for one in parameters], axis=-1)
    return Events(jnp.where(present[..., None], stacked, 0), present, jnp.stack([first, last], -1))


@dataclasses.dataclass(frozen=True)
class _Shape(Metafeature):
    """A step is flat if it is no more than ``tolerance`` times its series' largest step."""

    tolerance: float = 0.0
    reads = "views"
    sign: ClassVar[int]

    def __post_init__(self) -> None:
        inputs.check_amount("tolerance", self.tolerance)

    def _directions(self, values: Array, lengths: Array) -> Array:
        """1, 0 or -1 for the step from each frame to the next, and 2 where there is none."""
        is_real = frames_of(values) + 1 < lengths[:, None]
        steps = jnp.where(is_real, jnp.roll(values, -1, axis=1) - values, 0)
        flat = self.tolerance * jnp.max(jnp.abs(steps), axis=1, keepdims=True)
        return jnp.where(is_real, (steps > flat).astype("i4") - (steps < -flat).astype("i4"), 2)


@dataclasses.dataclass(frozen=True)
class _Stretch(_Shape):
    """Steps of one direction in a row, which cover at least ``min_length`` frames."""

    tolerance: float = 0.3
    min_length: int = 2

    def __call__(self, values: Array, lengths: Array) -> Events:
        first, last, present = runs_of(self._directions(values, lengths) == self.sign)
        # About its first value, a series' running sum loses less.
        sums = jnp.cumsum(values - values[:, :1], axis=1)
        start, end, steps = at(values, first), at(values, last), (last - first).astype(values.dtype)
        total = at(sums, last) - at(sums, first) + (start - values[:, :1])
        found = {
            "time": (first + last).astype(values.dtype) / 2,
            "mean": values[:, :1] + total / (steps + 1),
            "slope": (end - start) / steps,
            "duration": steps + 1,
        }
        present &= last - first + 1 >= self.min_length
        return _events(present, first, last, *(found[name] for name in self.parameters))


@dataclasses.dataclass(frozen=True)
class Increasing(_Stretch):
    """A rise: its middle time, mean, slope from end to end, and frames.

    Examples:
        >>> import jax.numpy as jnp
        >>> from jaxclust import series
        >>> events = series.Increasing()(jnp.array([[3.0, 1, 3, 5, 1]]), jnp.array([5]))
        >>> events.parameters[events.present].tolist()
        [[2.0, 3.0, 2.0, 3.0]]
    """

    name, parameters, sign = "rise", ("time", "mean", "slope", "duration"), 1


@dataclasses.dataclass(frozen=True)
class Decreasing(_Stretch):
    """A fall: its middle time, mean, slope from end to end, and frames."""

    name, parameters, sign = "fall", ("time", "mean", "slope", "duration"), -1


@dataclasses.dataclass(frozen=True)
class Plateau(_Stretch):
    """Flat steps in a row: their middle time, mean and frames."""

    tolerance: float = 0.1
    min_length: int = 3
    name, parameters, sign = "plateau", ("time", "mean", "duration"), 0


@dataclasses.dataclass(frozen=True)
class _Turn(_Shape):
    """A step of one direction, any flat ones, and then a step back."""

    parameters = ("time", "value")

    def __call__(self, values: Array, lengths: Array) -> Events:
        directions = self._directions(values, lengths) * self.sign
        # Twice the frame that the latest sloping step led to, plus one if it came toward the turn.
        codes = jnp.where(
            directions == 0, 0, 2 * frames_of(values) + 2 + (directions == 1).astype("i4")
        )
        before = jnp.pad(lax.cummax(codes, axis=1)[:, :-1], [(0, 0), (1, 0)])
        last, present = positions(
            (directions == -1) & (before % 2 == 1), max(values.shape[1] // 2, 1)
        )
        first = at(before, last) // 2
        time = (first + last).astype(values.dtype) / 2
        return _events(present, first, last, time, at(values, (first + last) // 2))


@dataclasses.dataclass(frozen=True)
class LocalMaximum(_Turn):
    """A peak: the time and the value of its middle. A flat top is one peak."""

    name, sign = "local maximum", 1


@dataclasses.dataclass(frozen=True)
class LocalMinimum(_Turn):
    """A trough: the time and the value of its middle. A flat bottom is one trough."""

    name, sign = "local minimum", -1


@dataclasses.dataclass(frozen=True)
class Run(Metafeature):
    """At least ``min_length`` frames in a row of one discrete ``value``: their start and number."""

    value: float = 1.0
    min_length: int = 1
    parameters = ("start", "duration")

    @property
    def name(self) -> str:
        """As in "run of 1"."""
        return f"run of {self.value:g}"

    def __call__(self, values: Array, lengths: Array) -> Events:
        first, end, present = runs_of(
            (values == self.value) & (frames_of(values) < lengths[:, None])
        )
        present &= end - first >= self.min_length
        return _events(present, first, end - 1, first.astype(values.dtype), end - first)


@dataclasses.dataclass(frozen=True)
class Given(Metafeature):
    """Events that you found yourself. A series is ``[parameters, events]``; see ``by_series``."""

    noun: str
    names: tuple[str, ...]
    reads = "series"

    def __post_init__(self) -> None:
        object.__setattr__(self, "names", tuple(self.names))

    name = property(lambda self: self.noun)
    parameters = property(lambda self: self.names)

    def __call__(self, values: Array, lengths: Array) -> Events:
        if values.shape[1] != len(self.names):
            raise ValueError(
                f"{self} names {len(self.names)} parameters, and the events have {values.shape[1]}."
            )
        places = frames_of(values[:, 0])
        return _events(places < lengths[:, None], places, places, *jnp.unstack(values, axis=1))


NAMED: dict[str, Any] = {
    "increasing": Increasing(),
    "decreasing": Decreasing(),
    "plateau": Plateau(),
    "local_maximum": LocalMaximum(),
    "local_minimum": LocalMinimum(),
}
DEFAULTS = ("increasing", "decreasing", "plateau", "local_maximum", "local_minimum")


def resolve(metafeature: str | Metafeature) -> Metafeature:
    """The metafeature that a name stands for, or the one that was given."""
    if isinstance(metafeature, Metafeature):
        return metafeature
    return NAMED[inputs.check_choice("A metafeature", metafeature, NAMED)]
