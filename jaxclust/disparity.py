"""How well the regions of a contingency table separate its classes. Higher is better.

Each measure maps counts ``[..., regions, classes]`` to scores ``[...]``, and ignores empty regions
and absent classes. Any JAX function that does the same can stand wherever a name does.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy import special
from jaxtyping import Float

from jaxclust.core import inputs
from jaxclust.core.arrays import reduce_leading

Disparity = Callable[[Array], Array]

_FRACTION_TERMS = 14


def _as_counts(table: Any) -> Float[Array, "regions classes *batch"]:
    """Floats, with the batch last: that is the long axis, along which the work vectorises."""
    table = jnp.asarray(table, None if isinstance(table, jax.Array) else float)
    if table.ndim < 2:
        raise ValueError(f"A table has the shape [..., regions, classes], not {table.shape}.")
    dtype = jnp.float64 if table.dtype == jnp.float64 else jnp.float32
    return jnp.moveaxis(table.astype(dtype), (-2, -1), (0, 1))


def _positive(array: Array) -> Array:
    """Ones in place of zeros, which keeps a quotient or a logarithm and its gradient finite."""
    return jnp.where(array > 0, array, 1)


def _sum_cells(terms: Array) -> Array:
    """In a fixed order. Under ``vmap``, XLA's own would differ, and break a search's ties anew."""
    return reduce_leading(jnp.add, terms.reshape(len(terms) * terms.shape[1], *terms.shape[2:]))


def _against_chance(counts: Array) -> tuple[Array, Array]:
    """The counts that independence predicts, and the real ones' relative excess over them."""
    regions, classes = jnp.sum(counts, 1, keepdims=True), jnp.sum(counts, 0, keepdims=True)
    expected = regions * (classes / _positive(jnp.sum(classes, 1, keepdims=True)))
    return expected, (counts - expected) / _positive(expected)


def _gain(counts: Array) -> Array:
    """``n`` times the mutual information in nats, as a sum of terms that cannot cancel."""
    expected, excess = _against_chance(counts)
    is_small = jnp.abs(excess) < 0.03
    small = jnp.where(is_small, excess, 0)
    series = small**2 * (1 / 2 - small * (1 / 6 - small * (1 / 12 - small / 20)))
    direct = (1 + excess) * jnp.log(_positive(1 + excess)) - excess
    return _sum_cells(expected * jnp.where(is_small, series, direct))


@jax.jit
def _information_gain(counts: Array) -> Array:
    return _gain(counts) / (_positive(jnp.sum(counts, axis=(0, 1))) * jnp.log(2.0))


@jax.jit
def _gain_ratio(counts: Array) -> Array:
    sizes = jnp.sum(counts, axis=1)
    total = jnp.sum(sizes, axis=0, keepdims=True)
    # The total less a dominant region would round the other regions away.
    is_dominant = sizes > 0.75 * total
    others = jnp.sum(jnp.where(is_dominant, 0, sizes), axis=0, keepdims=True)
    rest = jnp.where(is_dominant, others, total - sizes)
    entropy = jnp.sum(sizes * jnp.log1p(rest / _positive(sizes)), axis=0)
    return jnp.where(entropy > 0, _gain(counts) / _positive(entropy), 0)


def _log_front(a: Array, x: Array) -> Array:
    """``a ln x - x - ln Γ(a)``. For a large ``a``, Stirling's series cancels the large terms."""
    excess = (x - a) / a
    log_ratio = jnp.where(excess < -0.5, jnp.log(x / a), jnp.log1p(jnp.maximum(excess, -0.5)))
    stirling = jnp.log(a / (2 * jnp.pi)) / 2 - (1 - (1 - 2 / (7 * a**2)) / (30 * a**2)) / (12 * a)
    direct = a * jnp.log(x) - x - special.gammaln(a)
    return jnp.where(a < 16, direct, a * (log_ratio - excess) + stirling)


def _surprise(a: Array, x: Array, largest_a: float) -> Array:
    """``-ln Q(a, x)`` of the regularised upper incomplete gamma function, free of underflow.

    Below an edge it is the power series of ``1 - Q``, and above it Legendre's continued fraction.
    """
    edge = a + 1.5 * jnp.sqrt(a) + 1
    is_far = x > edge
    low, high = jnp.where(is_far, edge, x), jnp.where(is_far, x, edge)

    def term(total: Array, n: Array) -> tuple[Array, None]:
        return 1 + total * low / (a + n), None

    n_terms = 8 * math.ceil(2 + math.sqrt(largest_a))
    countdown = jnp.arange(n_terms, 0, -1, dtype=x.dtype)
    series = lax.scan(term, jnp.ones_like(x), countdown, unroll=8)[0]
    fraction = jnp.zeros_like(x)
    for n in range(_FRACTION_TERMS, 0, -1):
        fraction = n * (a - n) / (high - a + (2 * n + 1) + fraction)
    front = _log_front(a, x)
    near = -jnp.log1p(-jnp.exp(jnp.where(is_far, -jnp.inf, front)) * series / a)
    return jnp.where(is_far, jnp.log(high - a + 1 + fraction) - front, near)


@jax.jit
def _chi_squared(counts: Array) -> Array:
    expected, excess = _against_chance(counts)
    statistic = _sum_cells(expected * excess * excess)
    n_regions, n_classes = (jnp.sum(jnp.sign(jnp.sum(counts, axis)), axis=0) for axis in (1, 0))
    freedom = lax.stop_gradient(jnp.maximum(n_regions - 1, 0) * (n_classes - 1))
    most = (counts.shape[0] - 1) * (counts.shape[1] - 1)
    surprise = _surprise(_positive(freedom) / 2, _positive(statistic) / 2, most / 2)
    return jnp.where((freedom > 0) & (statistic > 0), surprise, 0 * statistic)


def information_gain(table: Any) -> Float[Array, " *batch"]:
    """``H(class) + H(region) - H(cell)``, in bits.

    Examples:
        >>> from jaxclust import disparity
        >>> round(float(disparity.information_gain([[3, 0], [0, 3], [0, 6]])), 4)
        0.8113
    """
    return _information_gain(_as_counts(table))


def gain_ratio(table: Any) -> Float[Array, " *batch"]:
    """The information gain over ``H(region)`` (Quinlan, 1986), or 0 for a single region."""
    return _gain_ratio(_as_counts(table))


def chi_squared(table: Any) -> Float[Array, " *batch"]:
    """``-ln p`` of Pearson's test of independence, which lets tables of any size compare.

    Examples:
        >>> from jaxclust import disparity
        >>> round(float(disparity.chi_squared([[3, 0], [0, 3], [0, 6]])), 3)
        6.0
    """
    return _chi_squared(_as_counts(table))


MEASURES: dict[str, Disparity] = {
    measure.__name__: measure for measure in (chi_squared, information_gain, gain_ratio)
}


def resolve(disparity: str | Disparity) -> Disparity:
    """The function that a name stands for, or the function that was given."""
    return inputs.named_function("disparity", disparity, MEASURES)
