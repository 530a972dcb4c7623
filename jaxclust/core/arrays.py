"""Products and reductions, in the forms that are exact on a GPU and fast on a CPU."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_MOST_UNROLLED = 16
_LONGEST_CHAIN = 128
_TINY_MATRIX = 8


def namespace(*trees: Any) -> Any:
    """``jax.numpy`` if any leaf is a JAX array, and else NumPy.

    Code that is written with it runs inside a program, and on the host in float64.
    """
    return jnp if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(trees)) else np


def device_dtype() -> np.dtype:
    """float32, or float64 where it is enabled in JAX."""
    return np.dtype(jax.dtypes.canonicalize_dtype(float))


def lead(array: Any, like: Any) -> Any:
    """``array`` with leading axes of length 1, so that it broadcasts against ``like``."""
    return array.reshape((1,) * (like.ndim - array.ndim) + array.shape)


def weigh(factors: Any, array: Any) -> Any:
    """Multiply ``array`` by ``factors`` on its leading axes."""
    return factors.reshape(factors.shape + (1,) * (array.ndim - factors.ndim)) * array


def blank(shape: int | tuple[int, ...], dtype: Any = np.int32, value: float = 0) -> Array:
    """A constant array for a first state. It is NumPy's, since JAX would compile to make one."""
    return cast(Array, np.full(shape, value, dtype))


def product(subscripts: str, left: Array, right: Array) -> Array:
    """``einsum`` at full precision: by default a GPU would round float32 products to TF32."""
    return jnp.einsum(subscripts, left, right, precision=lax.Precision.HIGHEST)


def apply(matrices: Array, vectors: Array) -> Array:
    """Multiply ``[..., i, j]`` by ``[..., j]``. Fused, this beats a batch of tiny products."""
    return jnp.sum(matrices * vectors[..., None, :], axis=-1)


def gram(matrices: Array) -> Array:
    """``M.T @ M`` for each matrix in a batch."""
    if matrices.shape[-1] <= _TINY_MATRIX:
        return jnp.sum(matrices[..., :, None] * matrices[..., None, :], axis=-3)
    return product("...ki,...kj->...ij", matrices, matrices)


def reduce_leading(operation: Callable[[Array, Array], Array], array: Array) -> Array:
    """Reduce over axis 0 as unrolled element-wise steps, which XLA fuses and vectorises."""
    while len(array) > _MOST_UNROLLED:
        size = -(-len(array) // _MOST_UNROLLED)
        whole = len(array) // size * size
        parts = [array[start : start + size] for start in range(0, whole, size)]
        array = jnp.concatenate([functools.reduce(operation, parts), array[whole:]])
        array = lax.optimization_barrier(array)
    return lax.optimization_barrier(functools.reduce(operation, jnp.unstack(array)))


def larger(a: Array, b: Array) -> Array:
    """``maximum`` without its NaN handling, which costs a tenth of an E-step."""
    return lax.select(a > b, a, b)


def smaller(a: Array, b: Array) -> Array:
    """``minimum`` without its NaN handling."""
    return lax.select(a < b, a, b)


def chain_least(arrays: Sequence[Array], code: Callable[[int], Any] = np.int32) -> Array:
    """``code`` of the position of the first least array, as a chain that XLA fuses with its use."""
    least, *others = arrays
    found = jnp.full(least.shape, code(0))
    for position, other in enumerate(others, 1):
        found = lax.select(other < least, jnp.full(least.shape, code(position)), found)
        least = smaller(other, least)
    return found


def first_least(arrays: Array | list[Array], longest_chain: int = _LONGEST_CHAIN) -> Array:
    """``argmin`` over axis 0, in forms that vectorise."""
    if len(arrays) > longest_chain:
        array = jnp.asarray(arrays)
        index = lax.broadcasted_iota(array.dtype, array.shape, 0)
        is_least = array == jnp.min(array, axis=0, keepdims=True)
        return jnp.min(jnp.where(is_least, index, len(array) - 1), axis=0).astype(jnp.int32)
    parts = arrays if isinstance(arrays, list) else jnp.unstack(arrays)
    # XLA would redo the chain for every use of its result, but it keeps a square root.
    return (jnp.sqrt(chain_least(parts, lambda at: np.float32(at**2))) + 0.5).astype(jnp.int32)


def ratio(numerator: Any, denominator: Any) -> Any:
    """Divide by a count, or by 1 where it is 0. Adding a constant would bias tight variances."""
    is_zero = denominator < np.finfo(denominator.dtype).tiny
    return numerator / namespace(denominator).where(is_zero, 1, denominator)
