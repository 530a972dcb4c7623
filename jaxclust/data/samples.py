"""Weighted samples of a table that is too large to search, drawn in one pass."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxclust.core import devices
from jaxclust.data.chunks import Chunks, Kernel

_STEP = 2**18


class Sample(NamedTuple):
    """Ascending row indices, and weights that make sums over them unbiased for the whole table."""

    rows: np.ndarray
    weights: np.ndarray


def _by_priority(
    key: jax.Array, weights: np.ndarray, size: int, importances: Iterable[tuple[slice, Any]]
) -> Sample:
    """Priority sampling (Duffield, Lund and Thorup, 2007), by weight times importance weight."""
    rng = np.random.default_rng(devices.to_host(jax.random.key_data(key)))
    kept, threshold = np.empty((3, 0)), 0.0
    for at, importance in importances:
        masses = weights[at] * importance
        priorities = masses / (1 - rng.random(len(masses)))
        new = np.flatnonzero(priorities > threshold)
        kept = np.hstack([kept, [priorities[new], at.start + new, masses[new]]])
        if kept.shape[1] > size:
            threshold = np.partition(kept[0], -size - 1)[-size - 1]
            kept = kept[:, kept[0] > threshold]
    rows = kept[1].astype(np.int64)
    return Sample(rows, weights[rows] * np.maximum(threshold / kept[2], 1))


def by_weight(key: jax.Array, weights: np.ndarray, size: int) -> Sample:
    """A sample that takes no look at the rows."""
    places = (slice(start, start + _STEP) for start in range(0, len(weights), _STEP))
    return _by_priority(key, weights, size, ((at, 1.0) for at in places))


def by_importance(
    key: jax.Array,
    weights: np.ndarray,
    size: int,
    rows: Chunks,
    importance: Kernel,
    parameters: Any,
) -> Sample:
    """A sample in which each row is as likely as its weight times what a kernel gives it."""

    def fetch(at: slice, parts: list[jax.Array]) -> tuple[slice, np.ndarray]:
        return at, devices.to_host(parts[0])[: at.stop - at.start]

    return _by_priority(key, weights, size, rows.visit(fetch, importance, [parameters]))
