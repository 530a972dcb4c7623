"""Starting moments for EM, by way of k-means."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxclust.core import tiling
from jaxclust.core.arrays import first_least, gram, product
from jaxclust.core.frame import Table
from jaxclust.core.sampling import below, spread_rows, uniform
from jaxclust.core.tiling import Rows
from jaxclust.kmeans import lloyd, seeding
from jaxclust.mixture import expectation
from jaxclust.mixture.constraint import pooled
from jaxclust.mixture.factor import factor_above
from jaxclust.mixture.parameters import Mixture, from_variances, widen
from jaxclust.mixture.shares import swap

KMEANS_STEPS = 3
N_VIEWS = 3
# The views of a fit's starts: those of `views`, and then that of `_by_ties`.
_TURNS = (0, 1, 2, 0, 3, 0, 1, 2)
_MOST_KMEANS_STEPS = 30
# For each component. With fewer rows, a start's covariances fit them too closely to move.
_ROWS_PER_COLUMN = 8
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


def _by_ties(sample: Float[Array, "rows d"], is_diagonal: bool) -> Array:
    """A view that stretches the columns in which rows are often equal, for k-means to cut first."""
    is_equal = sample == jnp.roll(sample, len(sample) // 2, axis=0)
    return from_variances(1 + 30 * jnp.mean(is_equal, 0, sample.dtype, keepdims=True), is_diagonal)


def from_centers(centers: lloyd.Centers, rows: Rows, is_diagonal: bool, n_steps: int) -> Mixture:
    """Move a block's centres by k-means, and return the moments of their last clusters."""

    def step(state: tuple[lloyd.Centers, Array, Array]) -> tuple[lloyd.Centers, Array, Array]:
        current, counts, n_done = state
        moved, new_counts = lloyd.step(current, rows)
        # Once no cluster changes its weight, hardly a row changes its cluster.
        return moved, new_counts, jnp.where(jnp.all(new_counts == counts), n_steps, n_done + 1)

    first = (centers, jnp.zeros_like(centers.points[..., 0]), jnp.int32(0))
    centers = lax.while_loop(lambda state: state[2] < n_steps, step, first)[0]

    def share_out(x: Array, weights: Array) -> tuple[Array, None]:
        labels = first_least(lloyd.costs(centers, x))
        return lloyd.memberships(labels, weights, centers.used.shape[1]), None

    return expectation.centred_pass(share_out, swap(centers.points), rows, is_diagonal)[0]


def _tiled(
    values: Array, weights: Array | None, slots: tuple[int, ...], is_diagonal: bool
) -> tuple[Rows, int]:
    plan = expectation.plan(values.shape, slots, is_diagonal)
    weights = jnp.ones_like(values[:, 0]) if weights is None else weights
    return tiling.tile((values, weights), plan.tile_rows), plan.block


def plus_plus(
    sample: Float[Array, "rows d"],
    maps: Array,
    used: Bool[Array, "starts k"],
    numbers: Float[Array, "starts k trials"],
    is_diagonal: bool,
    n_steps: int = KMEANS_STEPS,
    clustered: tuple[Array, Array | None] | None = None,
) -> Mixture:
    """Greedy k-means++ on a seeding sample and k-means steps, each start in its own view.

    The steps and the moments are of the sample too, or of the rows and weights in ``clustered``.
    """
    rows, block = _tiled(*(clustered or (sample, None)), used.shape, is_diagonal)

    def start(block: tuple[Array, Array, Array]) -> Mixture:
        maps, used, numbers = block
        seen = maps[:, None] * sample[None] if is_diagonal else product("bij,tj->bti", maps, sample)
        seeds = jax.vmap(seeding.plus_plus)(seen, numbers)
        centers = lloyd.Centers(sample[seeds], used, maps**2 if is_diagonal else gram(maps))
        return from_centers(centers, rows, is_diagonal, n_steps)

    return tiling.map_blocks(start, (maps, used, numbers), block)


def _enough_rows(key: Array, table: Table, k: int) -> tuple[Array, Array | None]:
    """The rows and their weights, or a sample that is large enough for k covariance matrices."""
    size = max(2**11, k * max(64, _ROWS_PER_COLUMN * table.values.shape[1]))
    if len(table.values) <= 2 * size:
        return table.values, table.weights
    return table.values[spread_rows(table.weights, uniform(key, (size,), table.scale.dtype))], None


def draw(
    key: Array,
    table: Table,
    n_starts: int,
    k: int,
    is_diagonal: bool,
    method: str = "kmeans",
    means: Float[Array, "1 k d"] | None = None,
    used: Bool[Array, "starts k"] | None = None,
    is_too_wide: Array | bool = False,
) -> Mixture:
    """A batch of starting moments, by one of ``SEEDINGS`` or about given means.

    On a table that ``is_too_wide`` for EM to tell good starts from bad, all keep the user's units.
    """
    moments = _draw(key, table, n_starts, k, is_diagonal, method, means, used, is_too_wide)
    if table.observed is None:
        return moments
    # Missing cells hold their column's median here, which is no reason to be sure of it.
    return widen(moments, 1 - table.observed_shares[None, None])


def _draw(
    key: Array,
    table: Table,
    n_starts: int,
    k: int,
    is_diagonal: bool,
    method: str,
    means: Array | None,
    used: Array | None,
    is_too_wide: Array | bool,
) -> Mixture:
    key, share_key, row_key = jax.random.split(key, 3)
    clustered = _enough_rows(row_key, table, k)
    sample, numbers = seeding.draw(key, table, n_starts, k)
    units = table.scale / jnp.max(table.scale)
    used = jnp.ones((n_starts, k), bool) if used is None else used
    if means is None and method in SEEDINGS[:2]:
        maps = jnp.concatenate([views(sample, units, is_diagonal), _by_ties(sample, is_diagonal)])
        maps = maps[jnp.where(is_too_wide, 0, np.resize(_TURNS, n_starts))]
        n_steps = _MOST_KMEANS_STEPS if method == "kmeans" else 0
        return plus_plus(sample, maps, used, numbers, is_diagonal, n_steps, clustered)
    if means is None and method == "random":
        shares = jax.random.uniform(share_key, (len(sample), k, n_starts), sample.dtype)
        rows = tiling.tile((sample, shares / jnp.sum(shares, 1, keepdims=True)), len(sample))
        origin = jnp.zeros((k, n_starts, len(units)), sample.dtype)
        return expectation.centred_pass(lambda _, own: (own, None), origin, rows, is_diagonal)[0]
    points = sample[below(numbers[..., 0], len(sample))] if means is None else means
    rows, block = _tiled(*clustered, used.shape, is_diagonal)
    centers = lloyd.Centers(points, used, jnp.broadcast_to(units**2, points[:, 0].shape))
    found = tiling.map_blocks(lambda some: from_centers(some, rows, is_diagonal, 0), centers, block)
    # A centre that is nearest to no row of the sample still takes part.
    weights = jnp.maximum(found.weights, 0.1 / len(sample))
    covariances = tiling.choose(found.weights > 0, found.covariances, pooled(found))
    return Mixture(weights / jnp.sum(weights, axis=1, keepdims=True), found.means, covariances)
