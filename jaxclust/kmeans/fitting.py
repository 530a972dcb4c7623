"""k-means as one function: starts, the search, and the choice of k."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh
from jaxtyping import Float, Int

from jaxclust.core import inputs, memory, tiling
from jaxclust.core.arrays import ratio
from jaxclust.core.backend import Backend
from jaxclust.core.programs import compiled, run_search
from jaxclust.core.sampling import spread_rows, uniform
from jaxclust.core.tiling import Tiles
from jaxclust.data.standardizer import Standardizer
from jaxclust.data.tables import Table, Tile, standardise
from jaxclust.kmeans import descent, gradient, lloyd, relocation, seeding, tuning
from jaxclust.kmeans import quality as qualities
from jaxclust.kmeans.descent import Stopping
from jaxclust.kmeans.lloyd import Centers

METRICS = ("euclidean", "cosine")


class KMeansFit(NamedTuple):
    """The best clustering found.

    Attributes:
        centers: Slots past ``n_clusters`` are NaN.
        labels: Each row's nearest centre.
        inertia: The weighted sum of squared distances, or of cosine distances.
        status: A ``Status``.
        n_steps: The Lloyd steps of the last descent.
        n_clusters: The k that was chosen.
        scores: The quality of each k that was offered, or NaN if there was no choice.
    """

    centers: Float[Array, "k columns"]
    labels: Int[Array, " rows"]
    inertia: Float[Array, ""]
    status: Int[Array, ""]
    n_steps: Int[Array, ""]
    n_clusters: Int[Array, ""]
    scores: Float[Array, " choices"]


@dataclasses.dataclass(frozen=True)
class KMeansConfig:
    """The choices that a fit is compiled for."""

    choices: tuple[int, ...]
    n_init: int
    random_starts: bool
    cosine: bool
    quality: qualities.Quality

    @classmethod
    def checked(
        cls,
        choices: tuple[int, ...],
        n_columns: int,
        init: Any,
        n_init: int | None,
        metric: str,
        quality: str | qualities.Quality,
        backend: Backend,
    ) -> "KMeansConfig":
        """From a user's options."""
        cosine = inputs.check_choice("metric", metric, METRICS) == "cosine"
        method = isinstance(init, str) and inputs.check_choice(
            "init", init, ("k-means++", "random")
        )
        n_init = backend.kmeans_starts if n_init is None else inputs.check_count("n_init", n_init)
        k = max(choices)
        work = f"{n_init} starts of {k:,} centres"
        memory.check(16 * k * (n_init * n_columns + k), work, "Use fewer.", backend.device_bytes)
        return cls(choices, n_init, method == "random", cosine, qualities.resolve(quality))

    @property
    def n_slots(self) -> int:
        """The largest k."""
        return max(self.choices)


class Settings(NamedTuple):
    """The choices that can change without compiling again. Without ``patience``, nothing moves."""

    given: Any
    stopping: Stopping
    patience: Any

    @classmethod
    def checked(
        cls, given: Any, max_steps: Any, tol: Any, shift_tol: Any, patience: Any
    ) -> "Settings":
        """From a user's options."""
        patience = tuning.PATIENCE if patience is None and given is None else patience
        return cls(
            given,
            Stopping(tol, shift_tol, inputs.as_limit("max_steps", max_steps)),
            None if patience is None else inputs.as_limit("patience", patience),
        )

    def standardised(self, standardizer: Standardizer, cosine: bool) -> "Settings":
        """With the given centres and the tolerance in the units of the search."""
        convert = descent.unit_length if cosine else standardizer.transform
        shift_tol = self.stopping.shift_tol / standardizer.scale[0] ** 2
        given = None if self.given is None else convert(self.given)
        return self._replace(given=given, stopping=self.stopping._replace(shift_tol=shift_tol))


def check_choices(n_clusters: Any) -> tuple[int, ...]:
    """The values of k that a number, a range, a list or an array stands for."""
    if len(listed := inputs.as_tuple(n_clusters)) <= 1:
        return (inputs.check_count("n_clusters", listed[0] if listed else n_clusters),)
    return tuple(sorted({inputs.check_count("Each of n_clusters", k, 2) for k in listed}))


def fit(
    key: Array,
    X: Any,
    n_clusters: int | Sequence[int],
    *,
    weights: Any = None,
    init: Any = "k-means++",
    n_init: int | None = None,
    patience: int | None = None,
    metric: str = "euclidean",
    quality: str | qualities.Quality = "calinski_harabasz",
    max_steps: int = 300,
    tol: float = tuning.TOL,
    shift_tol: float = 0.0,
    tile_bytes: int | None = None,
    mesh: Mesh | None = None,
) -> KMeansFit:
    """Minimise the squared distance from each row to its centre.

    The best of a batch of starts is improved by moves that take a centre from where it is least
    useful to where the error is highest. Large tables are searched on a weighted sample, and
    finished on all rows. The centres and the inertia have gradients in ``X`` and ``weights``.

    Args:
        key: A JAX random key.
        X: The table, ``[rows, columns]``.
        n_clusters: The number of centres, or several to choose from by ``quality``.
        weights: One weight for each row.
        init: "k-means++" (the greedy kind), "random" rows, or centres ``[k, columns]`` or
            ``[starts, k, columns]``.
        n_init: The starts, and the moves tried in each generation. None is 2 on a CPU and 16 on
            an accelerator.
        patience: The generations without progress that end the search; 0 makes no moves. None is
            4, or 0 for given centres.
        metric: "euclidean" or "cosine", whose centres have length 1.
        quality: "calinski_harabasz", or a function of a ``kmeans.Summary``. Higher is better.
        max_steps: The most Lloyd steps in one descent. With 0, centres stay where they are placed.
        tol: A descent has converged once a step saves no more than this share of the inertia,
        shift_tol: or once the centres' squared moves sum to no more than this.
        tile_bytes: The working memory for one tile. The default suits the device.
        mesh: Devices that share the rows, or the candidates if its axis is named so.

    Examples:
        >>> import jax
        >>> from jaxclust import kmeans
        >>> result = kmeans.fit(jax.random.key(0), [[0.0], [2.0], [10.0], [12.0]], 2)
        >>> sorted(round(x) for x in result.centers[:, 0].tolist()), round(float(result.inertia))
        ([1, 11], 4)
    """
    choices = check_choices(n_clusters)
    X, given = inputs.as_table(X, max(choices), "n_clusters"), None
    if not isinstance(init, str):
        given = jnp.asarray(init, X.dtype)
        if given.ndim not in (2, 3) or given.shape[-2:] != (*choices, X.shape[1]):
            raise ValueError(
                f"init must have the shape {(*choices, X.shape[1])} of one value of n_clusters by "
                f"the columns, not {given.shape}."
            )
        if not len(given):
            raise ValueError(f"init holds no start: its shape is {given.shape}.")
    backend = Backend.of(X, tile_bytes, mesh)
    config = KMeansConfig.checked(choices, X.shape[1], init, n_init, metric, quality, backend)
    settings = Settings.checked(given, max_steps, tol, shift_tol, patience)
    return _fit(key, X, inputs.as_weights(weights, X), settings, backend, config, mesh=mesh)


@compiled("config")
def _fit(
    key: Array,
    X: Array,
    weights: Array | None,
    settings: Settings,
    backend: Backend,
    config: KMeansConfig,
) -> KMeansFit:
    def in_users_units(key: Array, X: Array, weights: Array | None, given: Settings) -> KMeansFit:
        X = descent.unit_length(X) if config.cosine else X
        fixed = Standardizer.identity(X.shape[1], X.dtype) if config.cosine else None
        table, standardizer = standardise(X, weights, None, True, backend, fixed)
        given = given.standardised(standardizer, config.cosine)
        winner, scores = search(key, table, given, config)
        # Rows of weight 0 get a label too, so they keep their values here.
        values = table.values if weights is None else standardizer.transform(X)
        rows = _tiles(Tile(values, table.weights), config, backend)
        unit = standardizer.scale[0] ** 2 * (1 if weights is None else weights.max())
        points, used, _ = tiling.take(winner.centers, 0)
        return KMeansFit(
            centers=tiling.choose(used, standardizer.inverse_transform(points), jnp.nan),
            labels=lloyd.assign(winner.centers, rows, len(X))[0][:, 0],
            inertia=winner.inertia[0] * unit / (2 if config.cosine else 1),
            status=winner.status[0],
            n_steps=winner.n_steps[0],
            n_clusters=jnp.sum(used, dtype=jnp.int32),
            scores=scores,
        )

    found = run_search(backend, in_users_units, key, X, weights, settings)
    return gradient.attach(found, config.cosine, X, weights, backend)


def _tiles(rows: Tile, config: KMeansConfig, backend: Backend, n_rows: Any = None) -> Tiles:
    return lloyd.tile(rows, config.n_slots, backend, n_rows, min_tiles=4)


def _search_rows(key: Array, table: Table, rows: Tiles, config: KMeansConfig) -> Tiles:
    """All rows, or a weighted sample that favours those far from a rough solution."""
    k = config.n_slots
    size = max(tuning.SEARCH_ROWS, tuning.SEARCH_ROWS_PER_CENTER * k)
    if len(table.values) <= 2 * size:
        return rows
    rough_key, sample_key = jax.random.split(key)
    sample, numbers = seeding.draw(rough_key, table, 1, k)
    rough = Centers(sample[seeding.plus_plus(sample, numbers[0])][None], jnp.ones((1, k), bool))
    errors = lloyd.assign(rough, rows, len(table.values))[1][:, 0]
    importance = 1 / jnp.sum(table.weights) + ratio(errors, jnp.sum(errors * table.weights))
    chosen = spread_rows(table.weights * importance, uniform(sample_key, (size,), errors.dtype))
    return _tiles(Tile(table.values[chosen], 2 / (size * importance[chosen])), config, rows.backend)


def _starts(key: Array, rows: Tiles, config: KMeansConfig) -> Float[Array, "starts k columns"]:
    (values, weights, _), k = rows.untiled(), config.n_slots
    if config.random_starts:
        # Rows first, so that a row's draws do not depend on the padding after it.
        waits = jax.random.exponential(key, (len(weights), config.n_init), weights.dtype)
        return values[lax.top_k(weights[None] / waits.T, k)[1]]
    numbers = uniform(key, (config.n_init, k, seeding.n_trials(k)), weights.dtype)
    return values[lax.map(lambda some: seeding.plus_plus(values, some, weights), numbers)]


def _unexplained(fits: descent.State, table: Table, rows: Tiles, cosine: bool) -> Array:
    """The sum of squares about the clusters' means, over that about the table's mean."""

    def about_means(one: descent.State) -> Array:
        # A centre of length 1 lies beyond its rows' mean, and the inertia includes that offset.
        centers = tiling.take(one.centers, None)
        means, counts = lloyd.to_means(centers, lloyd.sums(centers, rows))
        offsets = jnp.sum((means.points - centers.points) ** 2, axis=-1)
        return jnp.maximum(one.inertia - jnp.sum(counts * offsets), 0)

    mean = jnp.sum(table.weights[:, None] * table.values, 0, keepdims=True) / jnp.sum(table.weights)
    total = jnp.sum(table.weights * jnp.sum((table.values - mean) ** 2, axis=1))
    return (lax.map(about_means, fits) if cosine else fits.inertia) / total


@compiled("config")
def search(
    key: Array, table: Table, settings: Settings, config: KMeansConfig
) -> tuple[descent.State, Array]:
    """The best clustering of a standardised table as a block of one, and each k's quality."""
    (given, stopping, patience), k, dtype = settings, config.n_slots, table.values.dtype
    rows = _tiles(Tile(table.values, table.weights), config, table.backend, table.n_used)
    sample_key, start_key, search_key = jax.random.split(key, 3)
    search_rows = rows if patience is None else _search_rows(sample_key, table, rows, config)
    points = _starts(start_key, search_rows, config) if given is None else given
    points = points.reshape(-1, k, table.values.shape[1])

    def solve(n_clusters: Array) -> descent.State:
        starts = Centers(points, jnp.broadcast_to(jnp.arange(k) < n_clusters, points.shape[:2]))
        if patience is not None:
            limits = (jnp.asarray(stopping.max_steps), patience)
            starts = relocation.search(search_key, starts, search_rows, *limits, config.cosine)[0]
        first = descent.init(starts)
        found = descent.descend(first, descent.Lloyd(rows), stopping, jnp.inf, config.cosine)
        return tiling.take(found, jnp.argmin(found.inertia))

    choices = jnp.array(config.choices, jnp.int32)
    fits, scores = lax.map(solve, choices), jnp.full(1, jnp.nan, dtype)
    if len(choices) > 1:
        unexplained = _unexplained(fits, table, rows, config.cosine)
        scores = config.quality(qualities.Summary(unexplained, table.n_rows, choices.astype(dtype)))
    return tiling.take(
        fits, jnp.argmax(jnp.where(jnp.isnan(scores), -np.inf, scores))[None]
    ), scores
