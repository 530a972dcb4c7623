"""Squared Euclidean distances, and when a matrix product may stand in for them."""

import functools
import operator
from collections.abc import Callable
from typing import TypeVar

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxclust.core.arrays import first_least, product, reduce_leading, smaller

T = TypeVar("T")

FEW_COLUMNS = 4
"""Up to here, differences are as fast as a product."""
_MOST_UNROLLED = 16
# A product misplaces a border by epsilon over this share of the gap between its two points.
_CROWDED = 1e-4


def squared(left: Array, right: Array, scale: Array | None = None) -> Array:
    """``Σ_j (scale_j (left_j - right_j))²`` over axis 0. The other axes broadcast."""

    def term(j: Array | int) -> Array:
        difference = left[j] - right[j]
        return (difference if scale is None else difference * scale[j]) ** 2

    if len(left) <= _MOST_UNROLLED:
        return functools.reduce(operator.add, map(term, range(len(left))))
    return lax.fori_loop(1, len(left), lambda j, total: total + term(j), term(0))


def either_form(
    run: Callable[[bool, Array], T], points: Float[Array, "block k d"], used: Bool[Array, "block k"]
) -> T:
    """Call ``run(by_product, used)``, by product unless that would blur a border.

    A point that repeats an earlier one is nobody's nearest, and may be dropped from ``used``.
    """
    if points.shape[-1] <= FEW_COLUMNS:
        return run(False, used)
    lengths = jnp.sum(points**2, axis=-1)
    both = lengths[:, :, None] + lengths[:, None]
    gaps = both - 2 * product("bid,bjd->bij", points, points)
    pairs = used[:, :, None] & used[:, None] & jnp.tri(used.shape[1], k=-1, dtype=bool)[None]
    is_close = pairs & (gaps <= _CROWDED * both)

    def without_repeats() -> tuple[Array, Array]:
        is_repeat = is_close & jnp.all(points[:, :, None] == points[:, None], axis=-1)
        return jnp.any(is_close & ~is_repeat), used & ~jnp.any(is_repeat, axis=-1)

    is_crowded, kept = lax.cond(
        jnp.any(is_close), without_repeats, lambda: (jnp.array(False), used)
    )
    return lax.cond(is_crowded, lambda: run(False, kept), lambda: run(True, kept))


def two_nearest(squares: Float[Array, "k batch rows"]) -> tuple[Array, Array, Array]:
    """Each row's slot, and its squared distances from the nearest and the next point."""
    slot = first_least(squares)
    is_own = slot[None] == jnp.arange(len(squares), dtype=jnp.int32)[:, None, None]
    others = jnp.where(is_own, jnp.inf, squares)
    return slot, reduce_leading(smaller, squares), reduce_leading(smaller, others)
