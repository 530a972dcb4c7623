"""Lloyd's step for a block of candidates."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxclust.core import distances, tiling
from jaxclust.core.arrays import apply, first_least, namespace, product, ratio
from jaxclust.core.backend import Backend
from jaxclust.core.tiling import Tiles, fold
from jaxclust.data.tables import Tile

T = TypeVar("T")

_MOST_ONE_HOT = 48
# With more columns, transposing the table costs more than it saves.
_MOST_TRANSPOSED = 16


class Centers(NamedTuple):
    """A block of candidates.

    Attributes:
        points: The centres.
        used: Which slots hold one.
        metric: A matrix M for each candidate, or its diagonal, making the squared distance
            ``v @ M @ v``. None is the Euclidean distance.
    """

    points: Float[Array, "block k columns"]
    used: Bool[Array, "block k"]
    metric: Array | None = None


def tile(
    rows: Tile,
    k: int,
    backend: Backend,
    n_rows: Array | None = None,
    *,
    is_one_pass: bool = False,
    min_tiles: int = 1,
) -> Tiles:
    """Cut a table, whose rows come first, for passes with k centres."""
    n, d = rows.values.shape
    plan = tiling.plan(backend, n, 1, k, d, min_tiles=min_tiles)
    lazily = d > (distances.FEW_COLUMNS if is_one_pass else _MOST_TRANSPOSED)
    if lazily and not n & (n - 1):
        # Tiles that divide the table are a view of it, where others would be a padded copy.
        plan = plan._replace(tile_rows=1 << plan.tile_rows.bit_length() - 1)
    return tiling.tile(rows, plan, n_rows, lazily=lazily)


def costs(
    centers: Centers, x: Float[Array, "columns rows"], by_product: bool = True
) -> Float[Array, "k block rows"]:
    """Squared distances. A product leaves out a term that all of a candidate's centres share."""
    points = jnp.swapaxes(centers.points, 0, 1)
    barred = jnp.where(centers.used.T, 0, jnp.inf).astype(x.dtype)
    if not by_product:
        by_column = jnp.moveaxis(points, -1, 0)[..., None]
        return barred[..., None] + distances.squared(by_column, x[:, None, None])
    mapped = points
    if centers.metric is not None:
        mapped = (jnp.multiply if centers.metric.ndim == 2 else apply)(centers.metric[None], points)
    lengths = jnp.sum(points * mapped, axis=-1) + barred
    return lengths[..., None] + product("kbd,dt->kbt", -2 * mapped, x)


def with_costs(run: Callable[[Callable[[Array], Array]], T], centers: Centers) -> T:
    """Hand ``run`` the fastest map from a tile to its ``costs`` that is accurate."""
    if centers.metric is not None:
        return run(lambda x: costs(centers, x))
    return distances.either_form(
        lambda by_product, used: run(lambda x: costs(Centers(centers.points, used), x, by_product)),
        centers.points,
        centers.used,
    )


def memberships(labels: Int[Array, "block rows"], weights: Array, k: int) -> Array:
    """Each row's weight in its own slot and 0 in the others, as ``[k, block, rows]``."""
    slots = jnp.arange(k, dtype=jnp.int32)[:, None, None]
    return jnp.where(labels[None] == slots, jnp.broadcast_to(weights, labels.shape)[None], 0)


def with_ones(x: Float[Array, "columns rows"]) -> Float[Array, "1+columns rows"]:
    """The features ``[1, x]``, whose product with memberships is counts and sums."""
    return jnp.pad(x, [(1, 0), (0, 0)], constant_values=1)


def sum_by_label(labels: Array, tile: Tile, k: int, backend: Backend) -> Array:
    """Each slot's weight and the weighted sums of its rows, as ``[block, k, 1 + columns]``."""
    x, weights, _ = tile
    if k * len(x) > _MOST_ONE_HOT and backend.scatters:
        rows = jnp.pad(x.T, [(0, 0), (1, 0)], constant_values=1) * weights[:, None]
        return jax.vmap(lambda own: jax.ops.segment_sum(rows, own, k, mode="clip"))(labels)
    totals = product("kbt,ft->kbf", memberships(labels, weights, k), with_ones(x))
    return jnp.swapaxes(totals, 0, 1)


def sums(centers: Centers, rows: Tiles) -> Float[Array, "block k 1+columns"]:
    """The weight and the weighted sum of each centre's rows."""

    def run(costs_of: Callable[[Array], Array]) -> Array:
        def of_tile(tile: Tile) -> Array:
            labels = first_least(costs_of(tile.values))
            return sum_by_label(labels, tile, centers.used.shape[1], rows.backend)

        return fold(of_tile, rows)

    return with_costs(run, centers)


def to_means(centers: Centers, found: Array) -> tuple[Centers, Float[Array, "block k"]]:
    """Move each centre to the mean of its ``sums``, and count its rows. An empty one stays."""
    counts, totals = found[..., :1], found[..., 1:]
    points = namespace(found).where(counts > 0, ratio(totals, counts), centers.points)
    return centers._replace(points=points), counts[..., 0]


def errors(centers: Centers, labels: Array, x: Array) -> Float[Array, "block rows"]:
    """Each row's squared Euclidean distance from its own centre, free of cancellation."""
    if len(x) > _MOST_TRANSPOSED:
        nearest = jnp.take_along_axis(centers.points, labels[..., None], axis=1, mode="clip")
        return jnp.sum((nearest - x.T[None]) ** 2, axis=-1)
    own = jax.vmap(lambda points, index: jnp.take(points.T, index, 1, mode="clip"), out_axes=1)
    return jnp.sum((own(centers.points, labels) - x[:, None]) ** 2, axis=0)


def assign(centers: Centers, rows: Tiles, n_rows: int) -> tuple[Array, Array]:
    """Each row's slot and its squared distance from there, both as ``[n_rows, block]``."""

    def run(costs_of: Callable[[Array], Array]) -> tuple[Array, Array]:
        def of_tile(tile: Tile) -> tuple[Array, Array]:
            labels = first_least(costs_of(tile.values))
            return labels, errors(centers, labels, tile.values)

        return tiling.map_rows(of_tile, rows, n_rows)

    return with_costs(run, centers)
