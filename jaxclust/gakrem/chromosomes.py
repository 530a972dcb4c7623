"""Chromosomes of row indices: scoring them, and breeding them as the paper does."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import Mesh
from jaxtyping import Float, Int

from jaxclust.core import inputs, tiling
from jaxclust.core.frame import standardise
from jaxclust.core.programs import searching
from jaxclust.core.sampling import Draws, below
from jaxclust.core.tiling import Rows
from jaxclust.gakrem import criteria, scoring
from jaxclust.kmeans.lloyd import Centers
from jaxclust.mixture import expectation, models, starts, trial
from jaxclust.mixture.limits import measure
from jaxclust.mixture.parameters import Mixture, rescale

MUTATION_PROBABILITY = 0.15


class Evaluation(NamedTuple):
    """The scores of a batch of chromosomes.

    Attributes:
        fitness: The negative criterion at the extrapolated log-likelihood, so that higher is
            better. Each value counts as spread over its recording step. It is ``-inf`` for a
            chromosome that is empty or has collapsed.
        mixture: Each chromosome's mixture after its partial EM.
        log_likelihood: The mean log-likelihood at each EM step. The last belongs to ``mixture``.
    """

    fitness: Float[Array, " P"]
    mixture: Mixture
    log_likelihood: Float[Array, "P steps"]


def seed(
    chromosomes: Int[Array, "block k"],
    pool: Float[Array, "rows d"],
    rows: Rows,
    units: Array,
    is_diagonal: bool,
    n_steps: int = starts.KMEANS_STEPS,
) -> Mixture:
    """Phase I: k-means in the user's units, from the chosen rows of ``pool``."""
    metric = jnp.broadcast_to(units**2, (len(chromosomes), len(units)))
    centers = Centers(pool[jnp.maximum(chromosomes, 0)], chromosomes >= 0, metric)
    return starts.from_centers(centers, rows, is_diagonal, n_steps)


def evaluate(
    X: Any,
    chromosomes: Any,
    *,
    covariance_type: str = "full",
    criterion: str | criteria.Criterion = "bic",
    weights: Any = None,
    kmeans_steps: int = starts.KMEANS_STEPS,
    tile_bytes: int | None = None,
    mesh: Mesh | None = None,
) -> Evaluation:
    """Score chromosomes as Nguyen and Cios (2008) do: k-means, five EM steps, extrapolation.

    Args:
        X: The table, ``[rows, columns]``.
        chromosomes: Row indices ``[P, k]``, with -1 in unused places. The rows are first centres.
        covariance_type: "full", "tied", "diag", "spherical", or one of "EII" to "VVV".
        criterion: A name or a function from ``criteria``; "log_k" gives the paper's fitness.
        weights: One weight for each row.
        kmeans_steps: The Lloyd steps before EM.
        tile_bytes: The working memory for one tile. The default suits the device.
        mesh: Devices that share the rows, or the candidates if its axis is named so.

    Examples:
        >>> from jaxclust import datasets, gakrem
        >>> scores = gakrem.evaluate(datasets.load_faithful(), [[0, -1], [0, 1]])
        >>> int(scores.fitness.argmax())
        1
    """
    name = models.check_name(covariance_type)
    X = inputs.as_table(X)
    chromosomes = inputs.as_row_indices("chromosomes", chromosomes, len(X))
    steps = inputs.check_count("kmeans_steps", kmeans_steps, 0)
    # Each chromosome keeps only its result, which is a sixth of what a fit holds.
    models.check_memory([name], -(-len(chromosomes) // 6), chromosomes.shape[1], X.shape[1])
    weights = inputs.as_weights(weights, X)
    return _evaluate(
        X, chromosomes, weights, name, criteria.resolve(criterion), steps, tile_bytes, mesh=mesh
    )


@searching("name", "criterion", "n_steps", "tile_bytes")
def _evaluate(
    X: Array,
    chromosomes: Array,
    weights: Array | None,
    name: str,
    criterion: criteria.Criterion,
    n_steps: int,
    tile_bytes: int | None,
) -> Evaluation:
    table = standardise(X, weights, one_scale=models.are_round([name]))
    is_diagonal = models.axis_aligned([name])
    limits = measure(table, is_diagonal)
    plan = expectation.plan(X.shape, chromosomes.shape, is_diagonal, tile_bytes=tile_bytes)
    rows = tiling.tile((table.values, table.weights), plan.tile_rows)
    scorer = scoring.Scorer(
        criterion, [name], X.shape[1], table.total_weight, jnp.ones((), X.dtype)
    )

    def score(block: Array) -> Evaluation:
        index = jnp.zeros(len(block), jnp.int32)
        moments = seed(block, table.values, rows, limits.units, is_diagonal, n_steps)

        def step(current: trial.Trial, _: None) -> tuple[trial.Trial, Array]:
            after = trial.guarded_step(current, models.look_up([name], index), limits, rows)
            return after, after.log_likelihood

        tried, curve = lax.scan(step, trial.begin(moments, [name]), length=trial.ROUND)
        foreseen = scoring.record(tried, index, limits)._replace(
            log_likelihood=scoring.extrapolate(tried) - table.log_volume
        )
        cost = scorer.cost(foreseen)
        is_valid = tried.is_sound & jnp.any(block >= 0, -1) & jnp.all(block < len(X), -1)
        return Evaluation(
            jnp.where(is_valid, -cost, -jnp.inf),
            rescale(tried.scored.mixture, table.scale, table.origin),
            curve.T - table.log_volume,
        )

    return tiling.map_blocks(score, chromosomes, plan.block)


def breed(
    draws: Draws, mother: Array, father: Array, n_pool: int, least: Array, most: Array
) -> Int[Array, " k"]:
    """Cross two chromosomes at one point of the paper's bit string, then perhaps flip a bit."""
    k = len(mother)
    cut = below(draws.one(), n_pool)
    genes = jnp.concatenate(
        [jnp.where(mother < cut, mother, -1), jnp.where(father >= cut, father, -1)]
    )
    mutates, adds = draws.one() < MUTATION_PROBABILITY, draws.one() < 0.5
    size = jnp.sum(genes >= 0, dtype=jnp.int32) + jnp.where(mutates, jnp.where(adds, 1, -1), 0)
    # In random order, so that a cut drops genes at random. New rows fill whatever is short.
    genes = genes[jnp.argsort(jnp.where(genes >= 0, draws.many(2 * k), 2))[:k]]
    genes = jnp.where(genes >= 0, genes, below(draws.many(k), n_pool))
    return jnp.where(jnp.arange(k) < jnp.clip(size, least, most), genes, -1)
