"""Why the default model gave a series its class: each column's vote, traced back to events."""

from typing import Any, NamedTuple

import numpy as np

from jaxclust.core import devices, tiling
from jaxclust.series import blocks, pipeline
from jaxclust.series.columns import Columns, number


class Evidence(NamedTuple):
    """One event.

    Attributes:
        weight: What it adds to the log-odds of the class, beyond an average training series.
        text: The event in words.
        name: Its metafeature's.
        channel: None if the metafeature reads all channels.
        frames: Its first and last frame.
        parameters: By name, in the units of the view that it was found in.
    """

    weight: float
    text: str
    name: str
    channel: int | None
    frames: tuple[int, int]
    parameters: dict[str, float]


class Explanation(NamedTuple):
    """A series' class and its probability, the next most likely class, and the heaviest events."""

    label: Any
    probability: float
    runner_up: Any
    events: list[Evidence]

    def __str__(self) -> str:
        head = f"{self.label} ({self.probability:.0%}) rather than {self.runner_up}, because of"
        return "\n".join([head, *(f"  {one.weight:+.2f}  {one.text}" for one in self.events)])


def _parts(feature: str, squares: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """Each event's part in each region's feature, from squared distances ``[best, k, events]``."""
    if feature == "closeness":
        parts = squares == squares.min(axis=-1, keepdims=True)
    else:
        parts = squares.argmin(axis=1)[:, None] == np.arange(squares.shape[1])[:, None]
    if feature == "coverage":
        parts = parts * (spans[:, 1] - spans[:, 0] + 1)
    if feature == "membership":
        nearest, second = np.sort(squares, axis=1)[:, :2].swapaxes(0, 1)
        with np.errstate(invalid="ignore"):
            depths = np.where(parts, np.nan_to_num(nearest / second, nan=1)[:, None], np.inf)
        parts &= depths == depths.min(axis=-1, keepdims=True)
    return parts / np.maximum(parts.sum(axis=-1, keepdims=True), 1)


def explain(
    columns: Columns, each: np.ndarray, series: np.ndarray, n_events: int
) -> list[Evidence]:
    """The heaviest events, once ``each`` column's vote is shared among those behind its value."""
    used = columns.found.used
    votes = np.zeros((len(used), len(columns.features), *used.shape[1:]))
    votes[tuple(columns.places.T)] = each[: len(columns.places)]

    block = blocks.pad([series], columns.origin, 1, blocks.padded_length(series.shape[1]))
    by_kind = devices.to_host(pipeline.placed_events(block, columns.found, columns.layout))
    by_group = [tiling.take(kind, i) for kind in by_kind for i in range(len(kind[1]))]
    weighed = []
    for group, own, (events, squares) in zip(columns.layout.groups, votes, by_group, strict=True):
        if events.present.any():
            squares, real = squares[..., events.present], tiling.take(events, events.present)
            weights: Any = sum(
                np.einsum("sk,ske->e", vote, _parts(name, squares, real.spans))
                for name, vote in zip(columns.features, own, strict=True)
            )
            weighed += [
                (group, *event) for event in zip(weights, real.parameters, real.spans, strict=True)
            ]

    def evidence(
        group: pipeline.Group, weight: float, values: np.ndarray, span: np.ndarray
    ) -> Evidence:
        parameters, (noun, where) = columns.in_users_units(group, values), columns.event(group)
        listed = ", ".join(
            f"{name} {number(one, abs(raw))}"
            for (name, one), raw in zip(parameters.items(), values, strict=True)
        )
        frames = (int(span[0]), int(span[1]) + group.order)
        return Evidence(
            float(weight),
            f"{noun}{where}: {listed}",
            group.metafeature.name,
            group.channel,
            frames,
            parameters,
        )

    heaviest = sorted(weighed, key=lambda one: -one[1])[:n_events]
    return [evidence(*one) for one in heaviest if one[1] > 0]
