"""Random choices made from uniform numbers that were drawn beforehand.

Each ``jax.random`` call compiles a generator of its own. A search therefore draws one table of
uniform numbers for each generation, and everything else slices it.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike
from jaxtyping import Float, Int

from jaxclust.core import devices
from jaxclust.core.arrays import namespace, ratio
from jaxclust.core.tiling import pad

_GROUP = 16


def make_key(generator: np.random.RandomState, mesh: Any = None) -> Array:
    """A JAX key from NumPy's generator. The hosts of a mesh all take the first one's."""
    bits = generator.randint(2**32, size=2, dtype=np.uint32)
    if mesh is not None and mesh.is_multi_process:
        from jax.experimental import multihost_utils

        bits = multihost_utils.broadcast_one_to_all(bits)
    return as_key(bits)


def as_key(bits: Any) -> Array:
    """The key that two 32-bit numbers stand for."""
    return jax.random.wrap_key_data(bits, impl="threefry2x32")


def uniform(key: Array, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Numbers strictly between 0 and 1."""
    return jax.random.uniform(key, shape, dtype, minval=float(jnp.finfo(dtype).eps))


class Draws:
    """Hands out each of a row of uniform numbers once."""

    def __init__(self, numbers: Float[Array, " n"]) -> None:
        self._numbers = numbers
        self._used = 0

    def many(self, count: int) -> Float[Array, " count"]:
        """The next ``count`` numbers."""
        start, self._used = self._used, self._used + count
        if self._used > len(self._numbers):
            raise IndexError(f"Only {len(self._numbers)} random numbers were drawn.")
        return self._numbers[start : self._used]

    def one(self) -> Float[Array, ""]:
        """The next number."""
        return self.many(1)[0]

    def gumbel(self, count: int) -> Float[Array, " count"]:
        """Noise whose sum with logits has a softmax-distributed argmax."""
        return -jnp.log(-jnp.log(self.many(count)))


def below(numbers: Array, limit: Array | int) -> Array:
    """Turn uniform numbers into whole numbers from 0 to ``limit - 1``."""
    return jnp.minimum((numbers * jnp.asarray(limit, numbers.dtype)).astype(jnp.int32), limit - 1)


def _locate(parts: Float[Array, "n parts"], shares: Float[Array, " n"]) -> tuple[Array, Array]:
    """The part in which each share of the total ends, and how far into it. It is never empty."""
    ends = jnp.cumsum(parts, axis=-1)
    target = shares[:, None] * ends[:, -1:]
    position = lax.broadcasted_iota(jnp.int32, parts.shape, 1)
    # Rounding in a parallel sum can leave a step at an empty part, or none at the last.
    last = jnp.max(jnp.where(parts > 0, position, 0), axis=-1, keepdims=True)
    index = jnp.min(jnp.where((ends >= target) & (parts > 0), position, last), -1, keepdims=True)
    end, part = (jnp.take_along_axis(a, index, axis=-1, mode="clip") for a in (ends, parts))
    return index[:, 0], jnp.clip(1 - ratio(end - target, part), 0, 1)[:, 0]


def _descend(weights: Array, numbers: Array) -> tuple[Array, Array]:
    if len(weights) <= _GROUP or len(weights) * len(numbers) <= _GROUP**3 // 4:
        return _locate(weights[None], numbers)
    groups = pad(weights, _GROUP * devices.n_sharing(devices.ROWS)).reshape(-1, _GROUP)
    group, rest = _descend(jnp.sum(groups, axis=-1), numbers)
    index, rest = _locate(groups[group], rest)
    return group * _GROUP + index, rest


def weighted_rows(weights: Float[Array, " rows"], numbers: Array) -> Int[Array, " n"]:
    """Turn uniform numbers into row indices, each as likely as its weight.

    It goes down a tree of sums. A running sum over all rows is slower, and would cross devices.
    """
    return _descend(weights, numbers)[0]


def spread_rows(weights: Float[Array, " rows"], numbers: Float[Array, " n"]) -> Int[Array, " n"]:
    """A stratified sample: one row from each of ``n`` equal shares of the total weight."""
    n = len(numbers)
    return weighted_rows(weights, (jnp.arange(n, dtype=numbers.dtype) + numbers) / n)


def evenly_spread_rows(weights: Any, n: int) -> Any:
    """The rows in the middles of ``n`` equal shares of the total weight."""
    if namespace(weights) is jnp:
        return spread_rows(weights, jnp.full(n, 0.5, weights.dtype))
    ends = np.cumsum(weights, dtype=np.float64)
    return np.searchsorted(ends, (np.arange(n) + 0.5) / n * ends[-1])
