"""The statistics that EM starts from, by way of k-means."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxclust.core import tiling
from jaxclust.core.arrays import first_least, gram, product
from jaxclust.core.backend import Backend
from jaxclust.core.sampling import below, spread_rows, uniform
from jaxclust.core.tiling import Tiles
from jaxclust.data.tables import Table, Tile
from jaxclust.kmeans import lloyd, seeding
from jaxclust.mixture import tuning
from jaxclust.mixture.covariance.cholesky import factor_above
from jaxclust.mixture.expectation import centred_pass, swap
from jaxclust.mixture.families.base import Family
from jaxclust.mixture.matrices import DIAGONAL, Storage
from jaxclust.mixture.parameters import Mixture, Statistics, pooled, widen

N_VIEWS = 3
# The views of a fit's starts: those of `views`, and then one that stretches the columns in which
# rows are often equal, for k-means to cut first.
_TURNS = (0, 1, 2, 0, 3, 0, 1, 2)
SEEDINGS = ("kmeans", "k-means++", "random_from_data", "random")


def views(sample: Float[Array, "rows d"], units: Array, storage: Storage) -> Array:
    """Maps from standardised rows to the user's units, to themselves, and to whitened rows.

    Euclidean k-means cuts long parallel clusters across; on whitened rows it parts them. The maps
    are stored as covariances are.
    """
    plain = storage.from_diagonal(jnp.stack([units, jnp.ones_like(units)]))
    if storage is DIAGONAL:
        return jnp.concatenate([plain, plain[1:]])
    mean = jnp.mean(sample, axis=0, keepdims=True)
    covariance = gram(sample - mean) / len(sample)
    whole = Mixture(jnp.ones_like(mean[:, 0]), mean, covariance[None])
    return jnp.concatenate([plain, factor_above(whole, 1e-4).precision_cholesky])


def _ties(sample: Float[Array, "rows d"]) -> tuple[Float[Array, " d"], Float[Array, " d"]]:
    """How often two rows are equal in each column, and a value that they share, or else NaN."""
    is_equal = sample == jnp.roll(sample, len(sample) // 2, axis=0)
    value = jnp.take_along_axis(sample, jnp.argmax(is_equal, axis=0)[None], axis=0)[0]
    shares = jnp.mean(is_equal, 0, sample.dtype)
    return shares, jnp.where(shares > 0, value, jnp.nan)


def _onto_ties(means: Float[Array, "starts k d"], values: Float[Array, " d"]) -> Array:
    """Move each column's nearest mean to its tied value. k-means leaves it among other rows."""
    gaps = jnp.abs(means - values[None, None])
    return jnp.where(gaps == jnp.min(gaps, axis=1, keepdims=True), values[None, None], means)


def from_centers(centers: lloyd.Centers, rows: Tiles, storage: Storage, n_steps: int) -> Statistics:
    """Move a block's centres by k-means, and return the statistics of their last clusters."""

    def step(state: tuple[lloyd.Centers, Array, Array]) -> tuple[lloyd.Centers, Array, Array]:
        current, counts, n_done = state
        moved, new_counts = lloyd.to_means(current, lloyd.sums(current, rows))
        # Once no cluster changes its weight, hardly a row changes its cluster.
        return moved, new_counts, jnp.where(jnp.all(new_counts == counts), n_steps, n_done + 1)

    first = (centers, jnp.zeros_like(centers.points[..., 0]), jnp.int32(0))
    centers = lax.while_loop(lambda state: state[2] < n_steps, step, first)[0]

    def memberships(x: Array, weights: Array) -> tuple[Array, None]:
        labels = first_least(lloyd.costs(centers, x))
        return lloyd.memberships(labels, weights, centers.used.shape[1]), None

    return centred_pass(memberships, swap(centers.points), rows, storage)[0]


def _tiled(
    rows: Tile, slots: tuple[int, ...], family: Family, backend: Backend
) -> tuple[Tiles, int]:
    plan = family.plan(backend, rows.values.shape, slots)
    weights = jnp.ones_like(rows.values[:, 0]) if rows.weights is None else rows.weights
    return tiling.tile(Tile(rows.values, weights), plan), plan.block


def plus_plus(
    sample: Float[Array, "rows d"],
    maps: Array,
    used: Bool[Array, "starts k"],
    numbers: Float[Array, "starts k trials"],
    family: Family,
    backend: Backend,
    n_steps: int = tuning.KMEANS_STEPS,
    clustered: Tile | None = None,
) -> Statistics:
    """Greedy k-means++ on a seeding sample and k-means steps, each start in its own view.

    The steps and the statistics are of the sample too, or of the rows in ``clustered``.
    """
    rows, block = _tiled(clustered or Tile(sample, None), used.shape, family, backend)

    def start(block: tuple[Array, Array, Array]) -> Statistics:
        maps, used, numbers = block
        seen = (
            maps[:, None] * sample[None] if maps.ndim == 2 else product("bij,tj->bti", maps, sample)
        )
        seeds = jax.vmap(seeding.plus_plus)(seen, numbers)
        centers = lloyd.Centers(sample[seeds], used, family.storage.gram(maps))
        return from_centers(centers, rows, family.storage, n_steps)

    return tiling.map_blocks(start, (maps, used, numbers), block)


def _enough_rows(key: Array, table: Table, k: int) -> Tile:
    """The rows and their weights, or a sample that is large enough for k covariance matrices."""
    size = max(2**11, k * max(64, tuning.START_ROWS_PER_COLUMN * table.values.shape[1]))
    if len(table.values) <= 2 * size:
        return Tile(table.values, table.weights)
    chosen = spread_rows(table.weights, uniform(key, (size,), table.values.dtype))
    return Tile(table.values[chosen], None)


def draw(
    key: Array,
    table: Table,
    family: Family,
    n_starts: int,
    k: int,
    method: str = "kmeans",
    means: Float[Array, "1 k d"] | None = None,
    used: Bool[Array, "starts k"] | None = None,
    is_too_wide: Array | bool = False,
) -> Statistics:
    """A batch of starts, by one of ``SEEDINGS`` or about given means.

    On a table that ``is_too_wide`` for EM to tell good starts from bad, all keep the user's units.
    """
    key, random_key, row_key = jax.random.split(key, 3)
    clustered, storage, backend = _enough_rows(row_key, table, k), family.storage, table.backend
    sample, numbers = seeding.draw(key, table, n_starts, k)
    used = jnp.ones((n_starts, k), bool) if used is None else used
    if means is None and method in SEEDINGS[:2]:
        shares, tied = _ties(sample)
        stretching = storage.from_diagonal(1 + tuning.TIE_STRETCH * shares[None])
        turns = jnp.where(is_too_wide, 0, np.resize(_TURNS, n_starts))
        maps = jnp.concatenate([views(sample, table.units, storage), stretching])[turns]
        n_steps = tuning.MOST_KMEANS_STEPS if method == "kmeans" else 0
        found = plus_plus(sample, maps, used, numbers, family, backend, n_steps, clustered)
        means = tiling.choose(turns == N_VIEWS, _onto_ties(found.means, tied), found.means)
        found = found._replace(means=means)
    elif means is None and method == "random":
        shares = jax.random.uniform(random_key, (len(sample), k, n_starts), sample.dtype)
        whole = Tile(sample, shares / jnp.sum(shares, 1, keepdims=True))
        rows = tiling.tile(whole, tiling.Plan(backend, len(sample)))
        origin = jnp.zeros((k, n_starts, sample.shape[1]), sample.dtype)
        found = centred_pass(lambda _, own: (own, None), origin, rows, storage)[0]
    else:
        points = sample[below(numbers[..., 0], len(sample))] if means is None else means
        rows, block = _tiled(clustered, used.shape, family, backend)
        centers = lloyd.Centers(points, used, jnp.broadcast_to(table.units**2, points[:, 0].shape))
        found = tiling.map_blocks(lambda some: from_centers(some, rows, storage, 0), centers, block)
        # A centre that is nearest to no row of the sample still takes part.
        weights = jnp.maximum(found.weights, 0.1 / len(sample))
        covariances = tiling.choose(found.weights > 0, found.covariances, pooled(found))
        found = Statistics(weights / weights.sum(axis=1, keepdims=True), found.means, covariances)
    # Missing cells hold their column's median here, which is no reason to be sure of it.
    return found if table.observed is None else widen(found, 1 - table.observed_shares[None, None])
