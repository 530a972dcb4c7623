"""The whole search as one function, and what it reports."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import Mesh
from jaxtyping import Float, Int

from jaxclust.core import inputs, tiling
from jaxclust.core.programs import compiled, run_search
from jaxclust.core.status import Status
from jaxclust.gakrem import criteria, evolution, racing
from jaxclust.gakrem.problem import MAX_GENERATIONS, Design, Problem, Settings, prepare
from jaxclust.gakrem.scoring import Record
from jaxclust.mixture import gradient
from jaxclust.mixture.parameters import Mixture, rescale
from jaxclust.mixture.rule import Rule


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


def report(state: evolution.State, problem: Problem, design: Design) -> GakremFit:
    """Describe a search in the user's units. The components are in no order."""

    def in_users_units(records: Record) -> Record:
        return records._replace(log_likelihood=records.log_likelihood - problem.log_volume)

    def scores(records: Record) -> Scores:
        records, leader = in_users_units(records), in_users_units(evolution.leader(state, problem))
        score = racing.scorer(problem, design).reported(records, leader)
        floats = (score, records.log_likelihood, records.uncertainty, records.penalty)
        *first, penalty = (jnp.where(records.n_components > 0, a, jnp.nan) for a in floats)
        k, model = records.n_components, records.model
        return Scores._make([*first, k, model, penalty, records.n_outlying])

    population = state.evolution.population
    winner = tiling.take(population.members.trial, slice(1))
    mixture = tiling.take(winner.scored.mixture, 0)
    status = winner.status(winner.has_converged(racing.final_tolerance(problem)))[0]
    is_lost = jnp.isinf(population.costs[0]) & (status != Status.NOT_FINITE.value)
    best = scores(evolution.leader(state, problem))
    return GakremFit(
        mixture=rescale(mixture, problem.scale, problem.origin),
        n_components=best.n_components,
        model=best.model,
        log_likelihood=best.log_likelihood,
        score=best.score,
        status=jnp.where(is_lost, Status.COLLAPSED.value, status),
        table=jax.tree.map(lambda a: a.reshape(design.n_slots, -1).T, scores(state.table)),
        history=scores(state.history),
        n_generations=state.evolution.generation,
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
    max_generations: int = MAX_GENERATIONS,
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
    design = Design.checked(
        most,
        X.shape[1],
        covariance_type,
        criterion,
        population_size,
        algorithm,
        max_generations,
        tile_bytes,
    )
    settings = Settings.checked(min_components, most, patience)
    return _fit(key, X, inputs.as_weights(weights, X), observed, settings, design, mesh=mesh)


@compiled("design")
def _fit(
    key: Array,
    X: Array,
    weights: Array | None,
    observed: Array | None,
    settings: Settings,
    design: Design,
) -> GakremFit:
    found = run_search(functools.partial(_search, design), key, X, weights, observed, settings)
    fit = gradient.attach(*found, design.names, X, weights, observed)
    order = jnp.argsort(jnp.where(fit.mixture.weights > 0, fit.mixture.means[:, 0], jnp.inf))
    return fit._replace(mixture=tiling.take(fit.mixture, order))


def _search(
    design: Design,
    key: Array,
    X: Array,
    weights: Array | None,
    observed: Array | None,
    settings: Settings,
) -> tuple[GakremFit, gradient.Solution]:
    problem = prepare(key, X, weights, observed, design)
    state = lax.while_loop(
        lambda state: state.phase != evolution.DONE,
        lambda state: evolution.step(state, problem, settings, design),
        evolution.init(X.shape[1], X.dtype, design),
    )
    winner = tiling.take(state.evolution.population.members, slice(1))
    rule = Rule.guarded(winner.model[0], problem.scale, problem.limits)
    return report(state, problem, design), gradient.Solution.of(winner.trial, rule, problem.origin)
