"""k-means from a batch of starts."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from jaxclust.core import inputs, tiling
from jaxclust.core.frame import standardise
from jaxclust.core.race import race
from jaxclust.core.status import Status
from jaxclust.kmeans import lloyd, seeding


class KMeansFit(NamedTuple):
    """The best start's result. ``inertia`` is the weighted sum of squared distances."""

    centers: Float[Array, "k columns"]
    labels: Int[Array, " rows"]
    inertia: Float[Array, ""]
    status: Int[Array, ""]


class _Run(NamedTuple):
    centers: lloyd.Centers
    shift: Array
    n_steps: Array


def fit(
    key: Array,
    X: Any,
    n_clusters: int,
    *,
    weights: Any = None,
    n_init: int = 8,
    max_steps: int = 300,
    tol: float = 1e-9,
    tile_bytes: int | None = None,
) -> KMeansFit:
    """Minimise the squared distance from each row to its centre, from greedy k-means++ starts.

    Args:
        key: A JAX random key.
        X: The table, ``[rows, columns]``.
        n_clusters: The number of centres.
        weights: One weight for each row.
        n_init: How many starts run side by side.
        max_steps: The most Lloyd steps for each start.
        tol: A start has converged once no centre's squared move exceeds this, in units of the
            data's spread.
        tile_bytes: The working memory for one tile. The default suits the device.

    Example:
        >>> import jax
        >>> from jaxclust import kmeans
        >>> result = kmeans.fit(jax.random.key(0), [[0.0], [2.0], [10.0], [12.0]], 2)
        >>> sorted(round(x) for x in result.centers[:, 0].tolist()), round(float(result.inertia))
        ([1, 11], 4)
    """
    n_clusters = inputs.check_count("n_clusters", n_clusters)
    n_init = inputs.check_count("n_init", n_init)
    X = inputs.as_table(X, n_clusters, "n_clusters")
    weights = inputs.as_weights(weights, X)
    return _fit(key, X, weights, max_steps, tol, n_clusters, n_init, tile_bytes)


@functools.partial(jax.jit, static_argnames=("k", "n_init", "tile_bytes"))
def _fit(
    key: Array,
    X: Array,
    weights: Array | None,
    max_steps: Array,
    tol: Array,
    k: int,
    n_init: int,
    tile_bytes: int | None,
) -> KMeansFit:
    table = standardise(X, weights, one_scale=True)
    plan = tiling.plan(len(X), n_init, k, X.shape[1], tile_bytes=tile_bytes)
    # Rows of weight 0 get a label too, so they keep their values here.
    tiled = tiling.tile(
        ((X - table.origin[None]) / table.scale[None], table.weights), plan.tile_rows
    )
    rows = tiling.Rows((jnp.where(tiled.tiles[1][:, None] > 0, tiled.tiles[0], 0), tiled.tiles[1]))

    sample, numbers = seeding.draw(key, table, n_init, k)
    seeds = jax.vmap(seeding.plus_plus, (None, 0))(sample, numbers)
    starts = lloyd.Centers(sample[seeds], jnp.ones((n_init, k), bool))

    def advance(run: _Run) -> _Run:
        moved = lloyd.step(run.centers, rows)
        shift = jnp.max(jnp.sum((moved.points - run.centers.points) ** 2, axis=-1), axis=-1)
        return tiling.choose(run.n_steps < max_steps, _Run(moved, shift, run.n_steps + 1), run)

    def review(run: _Run) -> tuple[Array, Array]:
        return (run.shift > tol) & (run.n_steps < max_steps), run.n_steps

    def inertia(centers: lloyd.Centers) -> Array:
        return tiling.fold(lambda t: jnp.sum(lloyd.errors(centers, t[0])[1] * t[1][None], -1), rows)

    runs = _Run(starts, jnp.full(n_init, jnp.inf, X.dtype), jnp.zeros(n_init, jnp.int32))
    runs = race(runs, advance, review, plan.block)
    inertias = tiling.map_blocks(inertia, runs.centers, plan.block)
    best = jnp.argmin(inertias)
    winner = tiling.take(runs.centers, best[None])
    status = jnp.where(runs.shift[best] <= tol, Status.CONVERGED.value, Status.UNFINISHED.value)
    return KMeansFit(
        centers=winner.points[0] * table.scale[None] + table.origin[None],
        labels=tiling.map_rows(lambda t: lloyd.nearest(winner, t[0])[0], tiled, len(X)),
        inertia=inertias[best] * table.scale[0] ** 2 * (1 if weights is None else weights.max()),
        status=jnp.where(jnp.isfinite(inertias[best]), status, Status.NOT_FINITE.value),
    )
