"""The columns of a fitted ``MetafeatureTransformer``: their order, and what they mean in words."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxclust.series.events import LEVELS
from jaxclust.series.pipeline import SUMMARIES, Group, Layout

_DIFFERENCES = {1: "first", 2: "second", 3: "third"}


class Place(NamedTuple):
    """Where a column of a region comes from, as positions."""

    group: int
    feature: int
    segmentation: int
    region: int


def number(value: float, spread: float = 0.0) -> str:
    """Three digits, or as many more as tell values ``spread`` apart."""
    extra = np.log10(abs(value) / spread) if 0 < spread < abs(value) else 0
    return f"{float(f'{value + 0.0:.{min(3 + int(extra), 15)}g}'):.15g}"


@dataclasses.dataclass(frozen=True, eq=False)
class Columns:
    """Each feature of each region in use, and then the global features."""

    layout: Layout
    found: Any
    features: tuple[str, ...]
    has_globals: bool
    origin: np.ndarray
    channel_names: Sequence[str] | None

    @functools.cached_property
    def _is_kept(self) -> np.ndarray:
        return np.repeat(self.found.used[:, None], len(self.features), axis=1)

    @functools.cached_property
    def places(self) -> np.ndarray:
        """The fields of a ``Place``, for each column that belongs to a region."""
        return np.argwhere(self._is_kept)

    @functools.cached_property
    def _views(self) -> list[tuple[int, int, int]]:
        channels, layout = range(len(self.origin) * self.has_globals), self.layout
        return [
            (c, order, width)
            for c in channels
            for order in layout.orders
            for width in layout.widths
        ]

    def __len__(self) -> int:
        return len(self.places) + len(self._views) * len(SUMMARIES) + self.has_globals

    def arrange(
        self, regional: np.ndarray, summaries: np.ndarray, lengths: np.ndarray
    ) -> np.ndarray:
        """A block's results as rows of these columns."""
        kept = regional.reshape(len(lengths), -1).compress(self._is_kept.ravel(), axis=1)
        if not self.has_globals:
            return kept
        return np.hstack(
            [kept, summaries.reshape(len(lengths), -1), lengths[:, None]], dtype=kept.dtype
        )

    def place(self, column: int) -> Place | None:
        """None for a global feature."""
        return Place(*self.places[column].tolist()) if column < len(self.places) else None

    def view(self, channel: int | None, order: int, width: int) -> str:
        """As in "the first difference of channel 2, smoothed over 7 frames"."""
        name = "the series"
        if channel is not None and (self.channel_names is not None or len(self.origin) > 1):
            name = (
                f"channel {channel}"
                if self.channel_names is None
                else str(self.channel_names[channel])
            )
        name = (
            f"the {_DIFFERENCES.get(order, f'{order}th')} difference of {name}" if order else name
        )
        return f"{name} smoothed over {width} frames" if width > 1 else name

    def event(self, group: Group) -> tuple[str, str]:
        """The noun with its article, and where it is found, which is empty if that is plain."""
        noun, view = group.metafeature.name, self.view(*group[1:])
        return f"{'an' if noun[0] in 'aeiou' else 'a'} {noun}", f" in {view}" * (
            view != "the series"
        )

    def in_users_units(self, group: Group, values: np.ndarray) -> dict[str, Any]:
        """An event's parameters, or their ranges, by name."""
        is_centred = group.metafeature.reads == "views" and not group.order
        shift = self.origin[group.channel] if is_centred else 0.0
        pairs = zip(group.metafeature.parameters, values.astype(np.float64), strict=False)
        return {name: (value + shift * (name in LEVELS)).tolist() for name, value in pairs}

    def _numbers(self, at: Place, source: np.ndarray) -> list[tuple[str, list[str]]]:
        values = self.in_users_units(
            self.layout.groups[at.group], source[at.group, at.segmentation, at.region]
        )
        return [
            (name, [number(one, spread) for one in np.atleast_1d(value)])
            for (name, value), spread in zip(
                values.items(), self.found.scale[at.group], strict=False
            )
        ]

    def ranges(self, at: Place) -> str:
        """As in "time in [3, 9] and value 2": what the region's training events cover."""
        *others, last = (
            f"{name} {low}" if low == high else f"{name} in [{low}, {high}]"
            for name, (low, high) in self._numbers(at, self.found.ranges)
        )
        return f"{', '.join(others)} and {last}" if others else last

    def centroid(self, at: Place) -> str:
        """As in "time 5, value 2"."""
        return ", ".join(
            f"{name} {value}" for name, (value,) in self._numbers(at, self.found.centroids)
        )

    def summary(self, column: int) -> tuple[str, float]:
        """A global column's meaning, and the constant that has been taken from it."""
        if column == len(self) - 1:
            return "length", 0.0
        view, kind = divmod(column - len(self.places), len(SUMMARIES))
        channel, order, width = self._views[view]
        return f"{SUMMARIES[kind]} of {self.view(channel, order, width)}", self.origin[channel] * (
            not order
        )

    def name(self, column: int) -> str:
        """A column's name."""
        if (at := self.place(column)) is None:
            name, shift = self.summary(column)
            return f"{name}, less {shift:.15g}" if shift else name
        noun, where = self.event(self.layout.groups[at.group])
        label = f"group {at.group}, region {at.segmentation}.{at.region}"
        return f"{self.features[at.feature]} of {noun} near {self.centroid(at)}{where} ({label})"
