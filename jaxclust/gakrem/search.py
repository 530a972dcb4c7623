"""The whole search as one function, and what it reports."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import Mesh
from jaxtyping import Float, Int

from jaxclust.core import genetic, inputs, tiling
from jaxclust.core.backend import Backend
from jaxclust.core.programs import compiled, run_search
from jaxclust.data import limits
from jaxclust.data.standardizer import Standardizer
from jaxclust.data.tables import standardise
from jaxclust.gakrem import criteria, evolution, inheriting, published, scoring, tuning
from jaxclust.gakrem.problem import DONE, GakremConfig, Mutation, Problem, Settings, State, prepare
from jaxclust.gakrem.scoring import Record
from jaxclust.mixture import families, gradient
from jaxclust.mixture.families.base import Family
from jaxclust.mixture.parameters import Mixture, to_users

ALGORITHMS = {"inherit": inheriting.ALGORITHM, "published": published.ALGORITHM}


class Scores(NamedTuple):
    """Fits in the user's units. Where there is none, k is 0 and the floats are NaN.

    ``model`` indexes the covariance types that were searched; "auto" runs from EII to VVV.
    ``penalty`` is what the search took off the log-likelihood, by spreading each value over its
    recording step. ``n_outlying`` components hold gross outliers, and the search did not charge for
    their covariances. Where these or repeated rows decided against a fit with a lower criterion,
    each ``score`` is the winner's plus the margin by which it lost.
    """

    score: Array
    log_likelihood: Array
    uncertainty: Array
    n_components: Array
    model: Array
    penalty: Array
    n_outlying: Array


class GakremFit(NamedTuple):
    """The result of a search.

    Attributes:
        mixture: The winner, ordered by the first column's mean, with its unused slots last.
        n_components: Its k.
        model: The index of its covariance type.
        log_likelihood: Its mean log-likelihood.
        score: Its criterion. Lower is better.
        status: A ``Status``.
        table: The best fit found for each covariance type and k, as ``[types, k - 1]``.
        history: The leader after each generation.
        n_generations: How many entries of ``history`` are filled.
    """

    mixture: Mixture
    n_components: Int[Array, ""]
    model: Int[Array, ""]
    log_likelihood: Float[Array, ""]
    score: Float[Array, ""]
    status: Int[Array, ""]
    table: Scores
    history: Scores
    n_generations: Int[Array, ""]


def configure(
    n_slots: int,
    n_columns: int,
    family: Family,
    backend: Backend,
    criterion: str | criteria.Criterion,
    population_size: int | None,
    algorithm: str,
    mutation: Mutation | None,
    max_generations: int,
) -> GakremConfig:
    """Check a user's options."""
    if population_size is None:
        population_size = backend.gakrem_population * (1 + (len(family.names) > tuning.FEW_MODELS))
        if backend.device_bytes:
            # A generation holds a few dozen copies of each member's covariances.
            affordable = backend.device_bytes // (512 * n_slots * family.n_features(n_columns) * 2)
            population_size = min(
                1 << max(affordable, 32).bit_length() - 1, backend.gakrem_population
            )
    population_size = inputs.check_count("population_size", population_size, 2)
    family.check_memory(2 * population_size, n_slots, n_columns, backend)
    return GakremConfig(
        n_slots,
        family,
        criteria.resolve(criterion),
        population_size,
        ALGORITHMS[inputs.check_choice("algorithm", algorithm, ALGORITHMS)],
        genetic.check_mutation(mutation),
        inputs.check_count("max_generations", max_generations),
    )


def fit(
    key: Array,
    X: Any,
    *,
    max_components: int,
    min_components: int = 1,
    covariance_type: str | Sequence[str] = "auto",
    criterion: str | criteria.Criterion = "bic",
    weights: Any = None,
    observed: Any = None,
    algorithm: str = "inherit",
    population_size: int | None = None,
    patience: int | None = None,
    max_generations: int = tuning.MAX_GENERATIONS,
    mutation: Mutation | None = None,
    tile_bytes: int | None = None,
    mesh: Mesh | None = None,
) -> GakremFit:
    """Find a Gaussian mixture, its number of components and its covariance type.

    This is GAKREM (Nguyen and Cios, 2008) as one compiled loop. ``jaxclust.GAKREM`` drives the same
    generations from the host, and describes the options. The mixture and its log-likelihood have
    gradients in ``X`` and ``weights``.

    Args:
        key: A JAX random key.
        X: The table, ``[rows, columns]``.
        max_components: The largest k, and the number of slots in the result.
        weights: One weight for each row.
        observed: A mask like ``X`` that is False in the missing cells, which may hold anything.
        tile_bytes: The working memory for one tile. The default suits the device.
        mesh: Devices that share the rows, or the candidates if its axis is named so.

    Examples:
        >>> import jax
        >>> from jaxclust import datasets, gakrem
        >>> X = datasets.load_faithful()
        >>> result = gakrem.fit(jax.random.key(0), X, max_components=8, covariance_type="full")
        >>> int(result.n_components), round(float(result.score), 1)
        (2, 2322.2)
    """
    is_traced = isinstance(min_components, jax.Array)
    least = 1 if is_traced else inputs.check_count("min_components", min_components)
    most = inputs.check_count("max_components", max_components, least)
    X, observed = inputs.as_gappy_table(X, observed, least, "min_components")
    family = families.to_search(covariance_type, X.shape[1])
    backend = Backend.of(X, tile_bytes, mesh)
    options = (criterion, population_size, algorithm, mutation, max_generations)
    config = configure(most, X.shape[1], family, backend, *options)
    weights = inputs.as_weights(weights, X)
    settings = Settings.checked(min_components, most, patience)
    return _fit(key, X, weights, observed, settings, backend, config, mesh=mesh)


@compiled("config")
def _fit(
    key: Array,
    X: Array,
    weights: Array | None,
    observed: Array | None,
    settings: Settings,
    backend: Backend,
    config: GakremConfig,
) -> GakremFit:
    def search(key: Array, rows: tuple[Array, Any, Any], settings: Settings) -> tuple:
        table, standardizer = standardise(*rows, config.family.is_round, backend)
        found = limits.measure(table, config.family.has_correlations, tuning.FEW_ROWS)
        problem = prepare(key, table, found, False, config)
        state = lax.while_loop(
            lambda state: state.phase != DONE,
            lambda state: evolution.step(state, problem, settings, config),
            evolution.init(X.shape[1], X.dtype, config),
        )
        log_volume = standardizer.log_volume(table.observed_shares)
        parts = (evolution.leader(state), problem.m_config, standardizer, config.family, backend)
        return _report(state, problem, standardizer, log_volume, config), gradient.Solution(*parts)

    fit, solution = run_search(backend, search, key, (X, weights, observed), settings)
    fit = gradient.attach(fit, solution, X, weights, observed)
    order = jnp.argsort(jnp.where(fit.mixture.weights > 0, fit.mixture.means[:, 0], jnp.inf))
    return fit._replace(mixture=tiling.take(fit.mixture, order))


def _report(
    state: State,
    problem: Problem,
    standardizer: Standardizer,
    log_volume: Array,
    config: GakremConfig,
) -> GakremFit:
    """Describe a search in the user's units. The components are in no order."""
    winner = evolution.leader(state)
    first = tiling.take(scoring.record(winner, problem.limits), 0)

    def scores(records: Record) -> Scores:
        records, leader = (records.shifted(-log_volume), first.shifted(-log_volume))
        score = problem.scorer(config).reported(records, leader)
        floats = (score, records.log_likelihood, records.uncertainty, records.penalty)
        *others, penalty = (jnp.where(records.n_components > 0, a, jnp.nan) for a in floats)
        k, model = records.n_components, records.model
        return Scores._make([*others, k, model, penalty, records.n_outlying])

    best = scores(first)
    return GakremFit(
        mixture=to_users(tiling.take(winner.mixture, 0), standardizer),
        n_components=best.n_components,
        model=best.model,
        log_likelihood=best.log_likelihood,
        score=best.score,
        status=evolution.status(winner, state.evolution.population.costs[0], problem.limits),
        table=jax.tree.map(lambda a: a.reshape(config.n_slots, -1).T, scores(state.table)),
        history=scores(state.history),
        n_generations=state.evolution.generation,
    )
