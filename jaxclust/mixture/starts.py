"""Starting moments for EM, by way of k-means."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxclust.core import tiling
from jaxclust.core.arrays import first_least, gram, product
from jaxclust.core.tiling import Rows
from jaxclust.kmeans import lloyd, seeding
from jaxclust.mixture import expectation
from jaxclust.mixture.factor import factor_above
from jaxclust.mixture.parameters import Mixture, from_variances

KMEANS_STEPS = 3
N_VIEWS = 3


def views(sample: Float[Array, "rows d"], units: Array, is_diagonal: bool) -> Float[Array, "3 d d"]:
    """Maps from standardised rows to the user's units, to themselves, and to whitened rows.

    Euclidean k-means cuts long parallel clusters across; on whitened rows it parts them.
    """
    plain = from_variances(jnp.stack([units, jnp.ones_like(units)]), False)
    if is_diagonal:
        return jnp.concatenate([plain, plain[1:]])
    mean = jnp.mean(sample, axis=0, keepdims=True)
    covariance = gram(sample - mean) / len(sample)
    whole = Mixture(jnp.ones_like(mean[:, 0]), mean, covariance[None])
    return jnp.concatenate([plain, factor_above(whole, 1e-4).whiteners])


def from_centers(centers: lloyd.Centers, rows: Rows, is_diagonal: bool, n_steps: int) -> Mixture:
    """Move a block's centres by k-means, and return the moments of their last clusters."""
    centers = lax.fori_loop(0, n_steps, lambda _, current: lloyd.step(current, rows)[0], centers)

    def share_out(x: Array, weights: Array) -> tuple[Array, None]:
        labels = first_least(lloyd.costs(centers, x))
        return lloyd.memberships(labels, weights, centers.used.shape[1]), None

    return expectation.centred_pass(share_out, expectation.swap(centers.points), rows, is_diagonal)[
        0
    ]


def plus_plus(
    sample: Float[Array, "rows d"],
    maps: Float[Array, "starts d d"],
    used: Bool[Array, "starts k"],
    numbers: Float[Array, "starts k trials"],
    is_diagonal: bool,
) -> Mixture:
    """Greedy k-means++ and a few k-means steps on a seeding sample, each start in its own view."""
    plan = expectation.plan(sample.shape, used.shape, is_diagonal)
    rows = tiling.tile((sample, jnp.ones_like(sample[:, 0])), plan.tile_rows)

    def start(block: tuple[Array, Array, Array]) -> Mixture:
        maps, used, numbers = block
        seeds = jax.vmap(seeding.plus_plus)(product("bij,tj->bti", maps, sample), numbers)
        centers = lloyd.Centers(sample[seeds], used, gram(maps))
        return from_centers(centers, rows, is_diagonal, KMEANS_STEPS)

    return tiling.map_blocks(start, (maps, used, numbers), plan.block)
