"""Starting moments for EM, by way of k-means."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxclust.core import tiling
from jaxclust.core.arrays import first_least, gram, product
from jaxclust.core.frame import Table
from jaxclust.core.sampling import below
from jaxclust.core.tiling import Rows
from jaxclust.kmeans import lloyd, seeding
from jaxclust.mixture import expectation
from jaxclust.mixture.constraint import pooled
from jaxclust.mixture.factor import factor_above
from jaxclust.mixture.parameters import Mixture, from_variances
from jaxclust.mixture.shares import swap

KMEANS_STEPS = 3
N_VIEWS = 3
SEEDINGS = ("kmeans", "k-means++", "random_from_data", "random")


def views(sample: Float[Array, "rows d"], units: Array, is_diagonal: bool) -> Array:
    """Maps from standardised rows to the user's units, to themselves, and to whitened rows.

    Euclidean k-means cuts long parallel clusters across; on whitened rows it parts them. The maps
    are stored as covariances are.
    """
    plain = from_variances(jnp.stack([units, jnp.ones_like(units)]), is_diagonal)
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

    return expectation.centred_pass(share_out, swap(centers.points), rows, is_diagonal)[0]


def _tiled(sample: Array, slots: tuple[int, ...], is_diagonal: bool) -> tuple[Rows, int]:
    plan = expectation.plan(sample.shape, slots, is_diagonal)
    return tiling.tile((sample, jnp.ones_like(sample[:, 0])), plan.tile_rows), plan.block


def plus_plus(
    sample: Float[Array, "rows d"],
    maps: Array,
    used: Bool[Array, "starts k"],
    numbers: Float[Array, "starts k trials"],
    is_diagonal: bool,
    n_steps: int = KMEANS_STEPS,
) -> Mixture:
    """Greedy k-means++ and a few k-means steps on a seeding sample, each start in its own view."""
    rows, block = _tiled(sample, used.shape, is_diagonal)

    def start(block: tuple[Array, Array, Array]) -> Mixture:
        maps, used, numbers = block
        seen = maps[:, None] * sample[None] if is_diagonal else product("bij,tj->bti", maps, sample)
        seeds = jax.vmap(seeding.plus_plus)(seen, numbers)
        centers = lloyd.Centers(sample[seeds], used, maps**2 if is_diagonal else gram(maps))
        return from_centers(centers, rows, is_diagonal, n_steps)

    return tiling.map_blocks(start, (maps, used, numbers), block)


def draw(
    key: Array,
    table: Table,
    n_starts: int,
    k: int,
    is_diagonal: bool,
    method: str = "kmeans",
    means: Float[Array, "1 k d"] | None = None,
    used: Bool[Array, "starts k"] | None = None,
) -> Mixture:
    """A batch of starting moments, by one of ``SEEDINGS`` or about given means."""
    key, share_key = jax.random.split(key)
    sample, numbers = seeding.draw(key, table, n_starts, k)
    units = table.scale / jnp.max(table.scale)
    used = jnp.ones((n_starts, k), bool) if used is None else used
    if means is None and method in SEEDINGS[:2]:
        maps = views(sample, units, is_diagonal)[jnp.arange(n_starts) % N_VIEWS]
        n_steps = KMEANS_STEPS if method == "kmeans" else 0
        return plus_plus(sample, maps, used, numbers, is_diagonal, n_steps)
    if means is None and method == "random":
        shares = jax.random.uniform(share_key, (len(sample), k, n_starts), sample.dtype)
        rows = tiling.tile((sample, shares / jnp.sum(shares, 1, keepdims=True)), len(sample))
        origin = jnp.zeros((k, n_starts, len(units)), sample.dtype)
        return expectation.centred_pass(lambda _, own: (own, None), origin, rows, is_diagonal)[0]
    points = sample[below(numbers[..., 0], len(sample))] if means is None else means
    rows, block = _tiled(sample, used.shape, is_diagonal)
    centers = lloyd.Centers(points, used, jnp.broadcast_to(units**2, points[:, 0].shape))
    found = tiling.map_blocks(lambda some: from_centers(some, rows, is_diagonal, 0), centers, block)
    # A centre that is nearest to no row of the sample still takes part.
    weights = jnp.maximum(found.weights, 0.1 / len(sample))
    covariances = tiling.choose(found.weights > 0, found.covariances, pooled(found))
    return Mixture(weights / jnp.sum(weights, axis=1, keepdims=True), found.means, covariances)
