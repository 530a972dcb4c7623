"""Random choices made from uniform numbers that were drawn beforehand.

Each ``jax.random`` call compiles a generator of its own. A search therefore draws one table of
uniform numbers for each generation, and everything else slices it.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float, Int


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


def weighted_rows(weights: Float[Array, " rows"], numbers: Array) -> Int[Array, " n"]:
    """Turn uniform numbers into row indices, each as likely as its weight."""
    cumulative = jnp.cumsum(weights)
    # Rounding in a parallel sum can leave a step at a row of weight 0, or none at the last row.
    index = jnp.arange(len(weights), dtype=jnp.int32)
    last_real = jax.lax.cummax(jnp.where(weights > 0, index, jnp.argmax(weights > 0).astype("i4")))
    found = jnp.searchsorted(cumulative, numbers * cumulative[-1])
    return last_real[jnp.minimum(found, len(weights) - 1)]


def spread_rows(weights: Float[Array, " rows"], numbers: Float[Array, " n"]) -> Int[Array, " n"]:
    """A stratified sample: one row from each of ``n`` equal shares of the total weight."""
    n = len(numbers)
    return weighted_rows(weights, (jnp.arange(n, dtype=numbers.dtype) + numbers) / n)
