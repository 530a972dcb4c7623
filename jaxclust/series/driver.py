"""A user's collection of series through the pipeline, a block at a time."""

import jax
import numpy as np

from jaxclust.core import devices, memory
from jaxclust.data import chunks
from jaxclust.series import blocks, pipeline
from jaxclust.series.columns import Columns
from jaxclust.series.pipeline import Layout

# The regions are found from the events of about this many frames, and a few series of each class.
_SEARCH_FRAMES, _SERIES_PER_CLASS = 2**17, 8


def check_memory(n_series: int, n_columns: int) -> None:
    """Refuse more features than the host can hold."""
    work = f"{n_columns:,} features of {n_series:,} series"
    memory.check(8 * n_series * n_columns, work, "Use fewer series, widths or n_segmentations.")


def sample_events(
    key: jax.Array,
    X: list[np.ndarray],
    codes: np.ndarray,
    layout: Layout,
    origin: np.ndarray,
    size: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Up to ``size`` events of each group, with their classes."""
    rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    order = rng.permutation(len(X))
    is_early = np.cumsum([X[i].shape[1] for i in order]) <= _SEARCH_FRAMES
    for code in range(codes.max() + 1):
        is_early[np.flatnonzero(codes[order] == code)[:_SERIES_PER_CLASS]] = True
    chosen = order[is_early]

    def of_block(item: tuple[np.ndarray, pipeline.Block]) -> tuple[np.ndarray, ...]:
        some, block = item
        rows, owners, totals = devices.to_host(pipeline.sample(key, block, layout, size))
        classes = np.where(owners >= 0, codes[chosen[some]][owners], -1)
        # Each event stands for as many as its block had for each that it gave.
        return rows, classes, (classes >= 0) * np.maximum(totals / size, 1)[:, None]

    found = chunks.in_threads(of_block, blocks.cut([X[i] for i in chosen], origin))
    rows, classes, masses = (np.concatenate(part, axis=1) for part in zip(*found, strict=True))
    kept = np.argpartition(-masses / rng.exponential(size=masses.shape[1]), size - 1)[:, :size]
    groups = np.arange(len(rows))[:, None]
    return rows[groups, kept], classes[groups, kept].astype(np.int32)


def features(columns: Columns, X: list[np.ndarray]) -> np.ndarray:
    """The columns of each series, as float32."""
    check_memory(len(X), len(columns))
    whole, found = np.empty((len(X), len(columns)), np.float32), jax.device_put(columns.found)

    def of_block(item: tuple[np.ndarray, pipeline.Block]) -> None:
        some, block = item
        arrays = (*pipeline.features(block, found, columns.layout, columns.features), block.lengths)
        whole[some] = columns.arrange(*(part[: len(some)] for part in devices.to_host(arrays)))

    list(chunks.in_threads(of_block, blocks.cut(X, columns.origin)))
    return whole
