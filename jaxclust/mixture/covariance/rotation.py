"""Turning the components' axes, by Jacobi's plane rotations.

One sweep serves both kinds of model: it diagonalises each scatter on its own, or turns common axes
toward the best compromise (Flury and Gautschi, 1986). Unlike a library's eigensolver, rotations
keep small variances accurate beside large ones, and start from the last step's axes.

Arrays are laid out ``[d, d, candidate, component]``, so that the work vectorises over the batch.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float


def _tournament(d: int) -> np.ndarray:
    """Each axis's partner in each round, so that all pairs meet. An axis may rest with itself."""
    n_rounds = d - 1 + d % 2
    rounds = np.arange(n_rounds)
    partners = (2 * rounds[:, None] - np.arange(d)) % n_rounds
    if d % 2 == 0:
        partners[rounds, rounds], partners[:, -1] = d - 1, rounds
    return partners.astype(np.int32)


def _pick(array: Array, index: Array, axis: int = 0) -> Array:
    return jnp.take(array, index, axis, mode="clip")


def variances_along(scatters: Float[Array, "d d block k"]) -> Float[Array, "d block k"]:
    """The scatters' diagonals."""
    d = len(scatters)
    return scatters.reshape(d * d, *scatters.shape[2:])[:: d + 1]


def sweep(
    scatters: Float[Array, "d d block k"],
    axes: Float[Array, "d d block k"],
    pulls: Float[Array, "d block k"],
    is_shared: Bool[Array, " block"],
) -> tuple[Array, Array]:
    """Rotate in every plane once, each time to the least ``Σ_j pulls_j * variance_j``.

    Args:
        scatters: Seen along the axes.
        axes: In its columns.
        pulls: Scatter goes to the axes that pull least.
        is_shared: Whether a candidate's components turn together, and their sums are added.
    """
    d = len(scatters)
    index = jnp.arange(d, dtype=jnp.int32)

    def rotate(state: tuple[Array, Array], partner: Array) -> tuple[tuple[Array, Array], None]:
        scatters, axes = state
        p, q = jnp.minimum(index, partner), jnp.maximum(index, partner)
        cells = scatters.reshape(d * d, *scatters.shape[2:])
        gap = _pick(pulls, q) - _pick(pulls, p)
        across = 2 * gap * _pick(cells, p * d + q)
        along = gap * (_pick(cells, p * d + p) - _pick(cells, q * d + q))
        across, along = (
            jnp.where(is_shared[None, :, None], jnp.sum(a, axis=-1, keepdims=True), a)
            for a in (across, along)
        )
        side = jnp.sign(partner - index).astype(cells.dtype)[:, None, None]
        # Where nothing pulls, a negative zero would turn, and any zero has no gradient.
        angles = side * jnp.arctan2(across, jnp.where((along == 0) & (across == 0), 1, along)) / 2
        cos, sin = jnp.cos(angles), jnp.sin(angles)

        def turn_columns(matrices: Array) -> Array:
            return cos[None] * matrices + sin[None] * _pick(matrices, partner, 1)

        turned = cos[:, None] * scatters + sin[:, None] * _pick(scatters, partner)
        return (turn_columns(turned), turn_columns(axes)), None

    return lax.scan(rotate, (scatters, axes), jnp.asarray(_tournament(d)))[0]
