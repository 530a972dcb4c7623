"""Every search behind one function, and what it reports."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import Mesh
from jaxtyping import Float, Int

from jaxclust import disparity as disparities
from jaxclust import gakrem, kmeans
from jaxclust.core import inputs, tiling
from jaxclust.core.backend import Backend
from jaxclust.core.programs import searching
from jaxclust.data.standardizer import Standardizer
from jaxclust.directed import evolution, problem, refinement, regions, subsets, tuning
from jaxclust.directed.problem import Labelled, RegionsConfig

METHODS = ("genetic", "random", "exhaustive", "kmeans", "gakrem")


class Segmentation(NamedTuple):
    """The best segmentation found. Its regions come first, and none of them is empty.

    Attributes:
        indices: Each centroid's row. It is -1 in an unused slot, and where a centroid is no row.
        centroids: In the user's units, with NaN in unused slots.
        table: The contingency table: int32, or floats with weights.
        score: Its disparity. NaN means that no candidate had ``min_regions`` regions.
        n_regions: The number of regions.
        scale: Each column's standard deviation, or infinity for a constant column.
    """

    indices: Int[Array, " k"]
    centroids: Float[Array, "k d"]
    table: Array
    score: Float[Array, ""]
    n_regions: Int[Array, ""]
    scale: Float[Array, " d"]


class _Effort(NamedTuple):
    n_trials: Any
    max_generations: Any
    patience: Any


def search(
    key: Array,
    X: Any,
    y: Any,
    *,
    n_classes: int,
    min_regions: int = 2,
    max_regions: int = 8,
    disparity: str | disparities.Disparity = "chi_squared",
    search: Any = "genetic",
    weights: Any = None,
    refine: bool = False,
    n_trials: int = 1000,
    population_size: int | None = None,
    max_generations: int = tuning.MAX_GENERATIONS,
    patience: int = tuning.PATIENCE,
    mutation: Callable | None = None,
    is_padded: bool = False,
    tile_bytes: int | None = None,
    mesh: Mesh | None = None,
) -> Segmentation:
    """Find centroids whose regions separate the classes.

    Columns are divided by their standard deviations first. ``jaxclust.DirectedSegmentation``
    describes the options. The result carries no gradient; ``soft_table`` does.

    Args:
        key: A JAX random key.
        X: The table, ``[rows, columns]``.
        y: Each row's class, from 0. A row of class -1 is absent.
        n_classes: The number of classes.
        search: "genetic", "random", "exhaustive", "kmeans", "gakrem", or centroids ``[k, columns]``
            that were found some other way.
        weights: One weight for each row.
        is_padded: Whether many rows are absent, so that it pays to skip them.
        tile_bytes: The working memory for one tile. The default suits the device.
        mesh: Devices that share the rows, or the candidates if its axis is named so.

    Examples:
        >>> import jax
        >>> from jaxclust import directed
        >>> X, y = [[0.0], [1.0], [2.0], [7.0], [8.0], [9.0]], [0, 0, 0, 1, 1, 1]
        >>> result = directed.search(jax.random.key(0), X, y, n_classes=2)
        >>> int(result.n_regions), sorted(result.table[:2].tolist())
        (2, [[0, 3], [3, 0]])
    """
    X = inputs.as_table(X, inputs.check_count("min_regions", min_regions, 2), "min_regions")
    backend = Backend.of(X, tile_bytes, mesh)
    n_classes = inputs.check_count("n_classes", n_classes, 2)
    y = inputs.as_classes(y, len(X), n_classes)
    given = None if isinstance(search, str) else regions.as_centroids(search, X)
    size = backend.subset_population if population_size is None else population_size
    config = RegionsConfig.checked(
        inputs.check_choice("search", search, METHODS) if given is None else "given",
        n_classes,
        min_regions,
        max_regions,
        disparity,
        is_padded=is_padded,
        population_size=inputs.check_count("population_size", size),
        mutation=mutation,
        refine=bool(refine),
    )
    counts = {"n_trials": n_trials, "max_generations": max_generations, "patience": patience}
    effort = _Effort(*(inputs.as_count(name, value) for name, value in counts.items()))
    return _search(
        key, X, y, inputs.as_weights(weights, X), given, effort, backend, config, mesh=mesh
    )


def undirected(
    key: Array, table: Labelled, standardizer: Standardizer, config: RegionsConfig
) -> Array:
    """The centres of a clustering that ignores the classes, with NaN in unused slots."""
    least, most = config.min_regions, min(config.max_regions, len(table.values))
    if config.method == "kmeans":
        centers = kmeans.fit(
            key, table.values, range(least, most + 1), weights=table.amounts
        ).centers
    else:
        found = gakrem.fit(
            key, table.values, min_components=least, max_components=most, weights=table.amounts
        ).mixture
        centers = tiling.choose(found.weights > 0, found.means, jnp.nan)
    return standardizer.inverse_transform(centers)


@searching("config")
def _search(
    key: Array,
    X: Array,
    y: Array,
    weights: Array | None,
    given: Array | None,
    effort: _Effort,
    backend: Backend,
    config: RegionsConfig,
) -> Segmentation:
    table, standardizer = problem.standardise(X, y, weights, config.n_classes, backend)
    (sample_key, key), scale = jax.random.split(key), standardizer.scale
    size = max(tuning.SAMPLE_ROWS, tuning.SAMPLE_ROWS_PER_CLASS * config.n_classes)
    sample = problem.sample(sample_key, table, size, config.n_classes)

    if config.method in ("genetic", "random", "exhaustive"):
        if config.method == "genetic":
            found = evolution.search(key, sample, effort.max_generations, effort.patience, config)
            indices = jnp.where(found >= 0, sample.source[found], -1)
        elif config.method == "random":
            indices = subsets.random(key, table, effort.n_trials, config)
        else:
            indices = subsets.exhaustive(table, config)
        finalists = regions.Regions(X[indices], indices >= 0, scale)
    else:
        centers = undirected(key, table, standardizer, config) if given is None else given
        finalists = regions.Regions(centers[None], ~jnp.isnan(centers[None, :, 0]), scale)
        indices = jnp.full(finalists.used.shape, -1, jnp.int32)

    plan = finalists.plan(backend, len(X), config.n_classes, min_tiles=4)
    present = jnp.where(table.classes[:, None] >= 0, X, 0)
    n_used = tiling.n_used(table.amounts) if config.is_padded else None
    rows = tiling.tile((present, table.classes, table.amounts), plan, n_used)

    def judge(batch: regions.Regions, indices: Array) -> tuple[Array, Segmentation]:
        """The cost and the report of the best of a batch, on all rows."""
        tables = regions.hard_tables(batch, rows, config.n_classes, weights is None)
        costs = config.costs(tables.astype(X.dtype))
        best = jnp.argmin(costs)
        return costs[best], _report(batch, tables, indices, best, costs[best], config)

    cost, result = judge(finalists, indices)
    if not config.refine:
        return result
    used = jnp.arange(len(result.indices)) < result.n_regions
    start = tiling.choose(used, standardizer.transform(result.centroids), 0)
    moved = standardizer.inverse_transform(refinement.refine(start, used, sample, config))
    ascents = regions.Regions(moved, jnp.broadcast_to(used, moved.shape[:2]), scale)
    new_cost, refined = judge(ascents, jnp.full(moved.shape[:2], -1, jnp.int32))
    margin = 1e-6 * jnp.abs(cost)
    is_better = (new_cost < cost - margin) & jnp.all(jnp.isfinite(moved))
    return tiling.choose(is_better, refined, result)


def _report(
    batch: regions.Regions,
    tables: Array,
    indices: Array,
    best: Array,
    cost: Array,
    config: RegionsConfig,
) -> Segmentation:
    is_filled = jnp.sum(tables[best], axis=1) > 0
    order = jnp.argsort(~is_filled, stable=True)
    is_filled, table = is_filled[order], tables[best, order]
    score = config.disparity(table[None].astype(batch.scale.dtype))[0]
    return Segmentation(
        indices=jnp.where(is_filled, indices[best, order], -1),
        centroids=tiling.choose(is_filled, batch.centroids[best, order], jnp.nan),
        table=table,
        score=jnp.where(jnp.isfinite(cost) & ~jnp.any(jnp.isnan(batch.scale)), score, jnp.nan),
        n_regions=jnp.sum(is_filled, dtype=jnp.int32),
        scale=batch.scale,
    )
