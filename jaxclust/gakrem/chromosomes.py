"""Chromosomes of row indices, and their scores."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import Mesh
from jaxtyping import Float, Int

from jaxclust.core import inputs, tiling
from jaxclust.core.backend import Backend
from jaxclust.core.programs import searching
from jaxclust.data import limits
from jaxclust.data.tables import standardise
from jaxclust.gakrem import criteria, scoring
from jaxclust.kmeans.lloyd import Centers
from jaxclust.mixture import families, starts, steps
from jaxclust.mixture.families.base import Family, MStepConfig
from jaxclust.mixture.parameters import Mixture, Statistics, to_users
from jaxclust.mixture.tuning import KMEANS_STEPS, ROUND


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
    rows: tiling.Tiles,
    units: Array,
    family: Family,
    n_steps: int = KMEANS_STEPS,
) -> Statistics:
    """Phase I: k-means in the user's units, from the chosen rows of ``pool``."""
    metric = jnp.broadcast_to(units**2, (len(chromosomes), len(units)))
    centers = Centers(pool[jnp.maximum(chromosomes, 0)], chromosomes >= 0, metric)
    return starts.from_centers(centers, rows, family.storage, n_steps)


def evaluate(
    X: Any,
    chromosomes: Any,
    *,
    covariance_type: str = "full",
    criterion: str | criteria.Criterion = "bic",
    weights: Any = None,
    kmeans_steps: int = KMEANS_STEPS,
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
    family, X = families.of(covariance_type).general, inputs.as_table(X)
    chromosomes = inputs.as_row_indices("chromosomes", chromosomes, len(X))
    n_steps = inputs.check_count("kmeans_steps", kmeans_steps, 0)
    backend = Backend.of(X, tile_bytes, mesh)
    # Each chromosome keeps only its result, which is a sixth of what a fit holds.
    family.check_memory(-(-len(chromosomes) // 6), chromosomes.shape[1], X.shape[1], backend)
    options = (family, backend, criteria.resolve(criterion), n_steps)
    return _evaluate(X, chromosomes, inputs.as_weights(weights, X), *options, mesh=mesh)


@searching("criterion", "n_steps")
def _evaluate(
    X: Array,
    chromosomes: Array,
    weights: Array | None,
    family: Family,
    backend: Backend,
    criterion: criteria.Criterion,
    n_steps: int,
) -> Evaluation:
    table, standardizer = standardise(X, weights, None, family.is_round, backend)
    config = MStepConfig.guarded(table.units, limits.measure(table, family.has_correlations))
    plan = family.plan(backend, X.shape, chromosomes.shape)
    em = steps.EM(family, config, table.tiles(plan))
    log_volume = standardizer.log_volume(table.observed_shares)
    scorer = scoring.Scorer(
        criterion, family, X.shape[1], table.total_weight, jnp.ones((), X.dtype)
    )

    def step(state: steps.EMState, _: None) -> tuple[steps.EMState, Array]:
        after = em.step(state)
        return after, after.log_likelihood

    def score(block: Array) -> Evaluation:
        first = steps.init(seed(block, table.values, em.rows, table.units, family, n_steps), family)
        last, curve = lax.scan(step, first, length=ROUND)
        foreseen = scoring.extrapolate(last) - log_volume
        cost = scorer.cost(scoring.record(last, config.limits)._replace(log_likelihood=foreseen))
        is_valid = last.is_sound & jnp.any(block >= 0, -1) & jnp.all(block < len(X), -1)
        fitness = jnp.where(is_valid, -cost, -jnp.inf)
        return Evaluation(fitness, to_users(last.mixture, standardizer), curve.T - log_volume)

    return tiling.map_blocks(score, chromosomes, plan.block)
