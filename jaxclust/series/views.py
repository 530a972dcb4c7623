"""The views of a channel that events are looked for in: smoothed, and perhaps differenced."""

import numbers
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from jaxclust.series.events import at, frames_of


def check_width(width: int) -> int:
    """Return the number of halvings that a width of 1, 3, 7, 15 and so on stands for."""
    if not isinstance(width, numbers.Integral) or width < 1 or int(width) & (int(width) + 1):
        raise ValueError(f"A width must be 1, 3, 7, 15 or another 2**n - 1, not {width!r}.")
    return int(width).bit_length() - 1


def _held(values: Array, lengths: Array) -> Array:
    """Padding replaced by each series' last value."""
    return jnp.where(frames_of(values) < lengths[:, None], values, at(values, lengths[:, None] - 1))


def _widen(values: Array, lengths: Array, level: int) -> Array:
    size = values.shape[1]
    gap = min(2**level, size)
    padded = jnp.pad(values, [(0, 0), (gap, gap)], "edge")
    return _held(((padded[:, :size] + padded[:, 2 * gap :]) / 2 + values) / 2, lengths)


def smooth(
    values: Float[Array, "series time"], lengths: Int[Array, " series"], width: int
) -> Array:
    """A triangular moving average over ``width`` frames, whose cost grows with its logarithm.

    It is rounds of ``[1, 2, 1] / 4`` at gaps of 1, 2, 4 and so on. Each repeats the end values.
    """
    return all_views(values, lengths, [width], [0])[0][0]


def all_views(
    values: Array, lengths: Array, widths: Sequence[int], orders: Sequence[int]
) -> tuple[Float[Array, "views series time"], Int[Array, "views series"]]:
    """Each order of difference of each width, with their lengths."""
    smoothed = [_held(values, lengths)]
    for level in range(max(map(check_width, widths))):
        smoothed.append(_widen(smoothed[-1], lengths, level))
    layers = [jnp.stack([smoothed[check_width(width)] for width in widths])]
    for _ in range(max(orders)):
        layers.append(jnp.roll(layers[-1], -1, axis=-1) - layers[-1])
    sizes = [jnp.tile(jnp.maximum(lengths - order, 0)[None], (len(widths), 1)) for order in orders]
    return jnp.concatenate([layers[order] for order in orders]), jnp.concatenate(sizes)
