"""The rule that puts a row in a region, and what is reported from it.

Searches rank candidates with faster arithmetic. Every table and feature that a user sees comes
from here, where differences are taken before columns are scaled, so that exact ties stay ties.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import Mesh
from jaxtyping import Bool, Float

from jaxclust.core import distances, inputs, tiling
from jaxclust.core.arrays import first_least, product
from jaxclust.core.backend import Backend
from jaxclust.core.programs import compiled
from jaxclust.core.tiling import Tiles
from jaxclust.kmeans.lloyd import memberships

MEMBERSHIP_CAP = 10.0


class Regions(NamedTuple):
    """A batch of segmentations, and the standard deviation that each column is divided by."""

    centroids: Float[Array, "batch k d"]
    used: Bool[Array, "batch k"]
    scale: Float[Array, " d"]

    def squares(self, x: Float[Array, "d rows"]) -> Float[Array, "k batch rows"]:
        """Squared distances, which are infinite for an unused slot."""
        points = tiling.choose(self.used, self.centroids, 0).T[..., None]
        squares = distances.squared(points, x[:, None, None], 1 / self.scale)
        return jnp.where(self.used.T[..., None], squares, jnp.inf)

    def plan(self, backend: Backend, n_rows: int, shared: int = 0, **options: Any) -> tiling.Plan:
        """Tiles that hold the whole batch."""
        return tiling.plan(backend, n_rows, 1, self.used.size, shared, **options)


def _tabulate(
    memberships_of: Callable[[Array], Array], rows: Tiles, n_classes: int, as_integers: bool = False
) -> Float[Array, "batch k classes"]:
    """Sum memberships ``[k, batch, rows]`` by class, over tiles of values, classes and weights."""

    def statistics(tile: tuple[Array, Array, Array]) -> Array:
        x, classes, weights = tile
        amounts = jax.nn.one_hot(classes, n_classes, dtype=x.dtype, axis=0) * weights[None]
        sums = product("kbt,ct->kbc", memberships_of(x), amounts)
        return sums.astype(jnp.int32) if as_integers else sums

    return jnp.swapaxes(tiling.fold(statistics, rows), 0, 1)


def hard_tables(regions: Regions, rows: Tiles, n_classes: int, as_integers: bool) -> Array:
    """The contingency tables ``[batch, k, classes]``."""

    def memberships_of(x: Array) -> Array:
        return memberships(
            first_least(regions.squares(x)), jnp.ones_like(x[0]), regions.used.shape[1]
        )

    return _tabulate(memberships_of, rows, n_classes, as_integers)


def soft_tables(
    regions: Regions, temperatures: Float[Array, " batch"], rows: Tiles, n_classes: int
) -> Array:
    """Tables in which a row's memberships are ``softmax(-distance² / temperature)``."""
    points = tiling.choose(regions.used, regions.centroids, 0) / regions.scale[None, None]
    sharpness = 1 / temperatures[:, None]
    slopes = 2 * sharpness[..., None] * points / regions.scale[None, None]
    offsets = jnp.where(regions.used, -sharpness * jnp.sum(points**2, axis=-1), -jnp.inf)

    def memberships_of(x: Array) -> Array:
        return jax.nn.softmax(product("bkd,dt->kbt", slopes, x) + offsets.T[..., None], axis=0)

    return _tabulate(memberships_of, rows, n_classes)


def soft_table(
    X: Any,
    y: Any,
    centroids: Any,
    *,
    n_classes: int,
    temperature: Any = 1.0,
    weights: Any = None,
    mesh: Mesh | None = None,
) -> Float[Array, "k classes"]:
    """A contingency table with gradients: each row is shared out by ``softmax(-d² / temperature)``.

    Distance is Euclidean, on ``X`` as given. A centroid that is NaN is an unused slot.

    Examples:
        >>> from jaxclust import directed
        >>> directed.soft_table([[0.0], [5.0]], [0, 1], [[-9.0], [9.0]], n_classes=2).round(3)
        Array([[0.5, 0. ],
               [0.5, 1. ]], dtype=float32)
    """
    X = inputs.as_table(X)
    n_classes = inputs.check_count("n_classes", n_classes)
    y = inputs.as_classes(y, len(X), n_classes)
    centroids = as_centroids(centroids, X)
    weights = inputs.as_weights(weights, X)
    return _soft_table(
        X,
        y,
        centroids,
        jnp.asarray(temperature, X.dtype),
        weights,
        Backend.of(X, mesh=mesh),
        n_classes,
        mesh=mesh,
    )


def as_centroids(centroids: Any, X: Array) -> Float[Array, "k d"]:
    """Convert a user's centroids to a JAX array, and check its shape."""
    centroids = jnp.asarray(centroids, X.dtype)
    if centroids.ndim != 2 or centroids.shape[1] != X.shape[1] or not len(centroids):
        raise ValueError(
            f"Centroids must have the shape [k, {X.shape[1]}] with k from 1, not {centroids.shape}."
        )
    return centroids


@compiled("n_classes")
def _soft_table(
    X: Array,
    y: Array,
    centroids: Array,
    temperature: Array,
    weights: Array | None,
    backend: Backend,
    n_classes: int,
) -> Array:
    used = ~jnp.any(jnp.isnan(centroids), axis=1)
    origin = jax.lax.stop_gradient(centroids[jnp.argmax(used)])[None]
    regions = Regions((centroids - origin)[None], used[None], jnp.ones_like(origin[0]))
    amounts = jnp.ones_like(X[:, 0]) if weights is None else weights
    rows = tiling.tile((X - origin, y, amounts), regions.plan(backend, len(X), n_classes))
    return soft_tables(regions, temperature[None], rows, n_classes)[0]


def locate(regions: Regions, X: Array, backend: Backend) -> tuple[Array, Array]:
    """Each row's region and its capped ``log2(d2 / d1)``, for a batch of one."""

    def of_tile(x: Array) -> tuple[Array, Array]:
        region, nearest, second = (a[0] for a in distances.two_nearest(regions.squares(x)))
        return region, membership(nearest, second)

    return tiling.map_rows(of_tile, tiling.tile(X, regions.plan(backend, len(X))), len(X))


def membership(nearest: Array, second: Array) -> Array:
    """``log2(d2 / d1)`` from the squared distances to the two nearest centroids, capped."""
    return jnp.where(
        second > nearest, jnp.minimum(jnp.log2(second / nearest) / 2, MEMBERSHIP_CAP), 0
    )
