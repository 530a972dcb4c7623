"""k-means as one function: starts, the search, and the choice of k."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh
from jaxtyping import Float, Int

from jaxclust.core import devices, inputs, memory, tiling
from jaxclust.core.arrays import ratio
from jaxclust.core.frame import Table, standardise
from jaxclust.core.programs import compiled, run_search
from jaxclust.core.sampling import spread_rows, uniform
from jaxclust.core.status import Status
from jaxclust.core.tiling import Rows
from jaxclust.kmeans import descent, gradient, lloyd, relocation, seeding
from jaxclust.kmeans import quality as qualities
from jaxclust.kmeans.descent import Rules, Run
from jaxclust.kmeans.lloyd import Centers

PATIENCE = 4
TOL = 1e-7
METRICS = ("euclidean", "cosine")
_ROUND_STEPS = 16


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
class _Design:
    choices: tuple[int, ...]
    n_init: int
    random_starts: bool
    cosine: bool
    quality: qualities.Quality
    is_prepared: bool
    tile_bytes: int | None

    @property
    def n_slots(self) -> int:
        return max(self.choices)

    def tile(self, values: Array, weights: Array, n_rows: Array | None = None) -> Rows:
        return lloyd.tile(
            values, weights, self.n_slots, n_rows, tile_bytes=self.tile_bytes, min_tiles=4
        )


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
    tol: float = TOL,
    shift_tol: float = 0.0,
    is_prepared: bool = False,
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
        is_prepared: Promises that ``X`` is finite, centred and of about unit size, and that no
            labels or gradients are wanted. That saves several passes.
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
    inputs.check_choice("metric", metric, METRICS)
    X = X if is_prepared else inputs.as_table(X, max(choices), "n_clusters")
    given = None
    if isinstance(init, str):
        inputs.check_choice("init", init, ("k-means++", "random"))
    else:
        given = jnp.asarray(init, X.dtype)
        if given.ndim not in (2, 3) or given.shape[-2:] != (*choices, X.shape[1]):
            raise ValueError(
                f"init must have the shape {(*choices, X.shape[1])} of one value of n_clusters by "
                f"the columns, not {given.shape}."
            )
        if not len(given):
            raise ValueError(f"init holds no start: its shape is {given.shape}.")
    default_starts = 2 if devices.on_cpu() else 16
    design = _Design(
        choices,
        default_starts if n_init is None else inputs.check_count("n_init", n_init),
        given is None and init == "random",
        metric == "cosine",
        qualities.resolve(quality),
        is_prepared,
        tile_bytes,
    )
    n_bytes = 16 * design.n_init * design.n_slots * X.shape[1] + 16 * design.n_slots**2
    memory.check(n_bytes, f"{design.n_init} starts of {design.n_slots:,} centres", "Use fewer.")
    if patience is None and given is None:
        patience = PATIENCE
    patience = None if patience is None else inputs.as_limit("patience", patience)
    rules = Rules(tol, shift_tol, inputs.as_limit("max_steps", max_steps), _ROUND_STEPS)
    return _fit(key, X, inputs.as_weights(weights, X), (given, rules, patience), design, mesh=mesh)


def _search_rows(key: Array, table: Table, rows: Rows, design: _Design) -> Rows:
    """All rows, or a weighted sample that favours those far from a rough solution."""
    k = design.n_slots
    size = max(2**14, 256 * k)
    if len(table.values) <= 2 * size:
        return rows
    rough_key, sample_key = jax.random.split(key)
    sample, numbers = seeding.draw(rough_key, table, 1, k)
    rough = Centers(sample[seeding.plus_plus(sample, numbers[0])][None], jnp.ones((1, k), bool))
    errors = descent.assign(rough, rows, len(table.values))[1][:, 0]
    appeal = 1 / jnp.sum(table.weights) + ratio(errors, jnp.sum(errors * table.weights))
    chosen = spread_rows(table.weights * appeal, uniform(sample_key, (size,), errors.dtype))
    return design.tile(table.values[chosen], 2 / (size * appeal[chosen]))


def _starts(key: Array, rows: Rows, design: _Design) -> Float[Array, "starts k columns"]:
    (values, weights), k = rows.untiled(), design.n_slots
    if design.random_starts:
        # Rows first, so that a row's draws do not depend on the padding after it.
        races = jax.random.exponential(key, (len(weights), design.n_init), weights.dtype)
        return values[lax.top_k(weights[None] / races.T, k)[1]]
    numbers = uniform(key, (design.n_init, k, seeding.n_trials(k)), weights.dtype)
    return values[lax.map(lambda some: seeding.plus_plus(values, some, weights), numbers)]


def _unexplained(runs: Run, table: Table, rows: Rows, cosine: bool) -> Float[Array, " runs"]:
    """The sum of squares about the clusters' means, over that about the table's mean."""

    def about_means(run: Run) -> Array:
        # A centre of length 1 lies beyond its rows' mean, and the inertia includes that offset.
        means, counts = lloyd.step(tiling.take(run.centers, None), rows)
        offsets = jnp.sum((means.points[0] - run.centers.points) ** 2, axis=1)
        return jnp.maximum(run.inertia - jnp.sum(counts[0] * offsets), 0)

    mean = jnp.sum(table.weights[:, None] * table.values, 0, keepdims=True) / jnp.sum(table.weights)
    total = jnp.sum(table.weights * jnp.sum((table.values - mean) ** 2, axis=1))
    return (lax.map(about_means, runs) if cosine else runs.inertia) / total


@compiled("design")
def _fit(key: Array, X: Array, weights: Array | None, options: tuple, design: _Design) -> KMeansFit:
    found = run_search(functools.partial(_search, design), key, X, weights, *options)
    return found if design.is_prepared else gradient.attach(found, design.cosine, X, weights)


def _search(
    design: _Design,
    key: Array,
    X: Array,
    weights: Array | None,
    given: Array | None,
    rules: Rules,
    patience: Array | None,
) -> KMeansFit:
    table, k = standardise(X, weights, one_scale=True), design.n_slots
    if design.is_prepared:
        table = table._replace(values=X, origin=jnp.zeros_like(X[0]), scale=jnp.ones_like(X[0]))
    if design.cosine:
        X, zeros = descent.unit_length(X), jnp.zeros_like(table.origin)
        values = jnp.where(table.weights[:, None] > 0, X, 0)
        table = table._replace(values=values, origin=zeros, scale=zeros + 1)
        given = None if given is None else descent.unit_length(given)
    rows = design.tile(
        table.values, table.weights, None if weights is None else tiling.n_used(weights)
    )
    rules = rules._replace(shift_tol=rules.shift_tol / table.scale[0] ** 2)
    sample_key, start_key, search_key = jax.random.split(key, 3)
    search_rows = rows if patience is None else _search_rows(sample_key, table, rows, design)
    if given is None:
        points = _starts(start_key, search_rows, design)
    else:
        points = (given.reshape(-1, k, X.shape[1]) - table.origin[None, None]) / table.scale[0]

    def solve(n_clusters: Array) -> Run:
        starts = Centers(points, jnp.broadcast_to(jnp.arange(k) < n_clusters, points.shape[:2]))
        if patience is not None:
            limits = (jnp.asarray(rules.max_steps), patience)
            starts = relocation.search(search_key, starts, search_rows, *limits, design.cosine)[0]
        runs = descent.descend(descent.begin(starts), rows, rules, jnp.inf, design.cosine)
        return tiling.take(runs, jnp.argmin(runs.inertia))

    choices = jnp.array(design.choices, jnp.int32)
    runs = lax.map(solve, choices)
    scores = jnp.full(1, jnp.nan, X.dtype)
    if len(choices) > 1:
        unexplained = _unexplained(runs, table, rows, design.cosine)
        scores = design.quality(
            qualities.Summary(unexplained, table.n_rows, choices.astype(X.dtype))
        )
    best = jnp.argmax(jnp.where(jnp.isnan(scores), -np.inf, scores))
    winner = tiling.take(runs, best)

    # Rows of weight 0 get a label too, so they keep their values here.
    everyone = rows
    if weights is not None:
        everyone = design.tile((X - table.origin[None]) / table.scale[None], weights)
    labels = descent.assign(tiling.take(winner.centers, None), everyone, len(X))[0][:, 0]
    unit = table.scale[0] ** 2 * (1 if weights is None else weights.max())
    status = jnp.where(winner.has_converged, Status.CONVERGED.value, Status.UNFINISHED.value)
    centers = winner.centers.points * table.scale[None] + table.origin[None]
    return KMeansFit(
        centers=jnp.where(winner.centers.used[:, None], centers, jnp.nan),
        labels=jnp.zeros(0, jnp.int32) if design.is_prepared else labels,
        inertia=winner.inertia * unit / (2 if design.cosine else 1),
        status=jnp.where(jnp.isfinite(winner.inertia), status, Status.NOT_FINITE.value),
        n_steps=winner.n_steps,
        n_clusters=choices[best],
        scores=scores,
    )
