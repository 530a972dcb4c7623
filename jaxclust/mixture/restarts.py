"""A mixture with a given number of components, from a batch of starts."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import Mesh
from jaxtyping import Float, Int

from jaxclust.core import devices, inputs, tiling
from jaxclust.core.frame import Table, standardise
from jaxclust.core.programs import compiled, run_search
from jaxclust.mixture import (
    expectation,
    gradient,
    held,
    maximisation,
    models,
    ranking,
    selection,
    starts,
    trial,
)
from jaxclust.mixture.limits import measure
from jaxclust.mixture.parameters import Mixture, rescale
from jaxclust.mixture.rule import Rule
from jaxclust.mixture.trial import Trial

N_INIT = 8
TOL = 1e-7
_HISTORY = (2**10, 2**16)


class MixtureFit(NamedTuple):
    """The best start's result.

    Attributes:
        mixture: Its parameters.
        log_likelihood: Their mean log-likelihood.
        status: A ``Status``.
        n_steps: The EM steps that it took.
        history: The mean log-likelihood of the start and after each step, then NaN.
        solution: The standardised state that EM ended in, from which passes over more rows go on.
    """

    mixture: Mixture
    log_likelihood: Float[Array, ""]
    status: Int[Array, ""]
    n_steps: Int[Array, ""]
    history: Float[Array, " steps"]
    solution: gradient.Solution


@dataclasses.dataclass(frozen=True)
class _Design:
    k: int
    name: str
    n_init: int
    seeding: str
    n_history: int
    tile_bytes: int | None


def fit(
    key: Array,
    X: Any,
    n_components: int,
    *,
    covariance_type: str = "full",
    weights: Any = None,
    observed: Any = None,
    n_init: int = N_INIT,
    seeding: str = "kmeans",
    init: Mixture | None = None,
    fixed: Any = None,
    reg_covar: float | None = None,
    max_steps: int = 1000,
    tol: float = TOL,
    unit: Any = 1.0,
    tile_bytes: int | None = None,
    mesh: Mesh | None = None,
) -> MixtureFit:
    """Fit a Gaussian mixture by EM from greedy k-means++ starts.

    The best start is the most likely one, once what it owes to spikes and overfitting is taken off.
    The mixture and its log-likelihood have gradients in ``X`` and ``weights``.

    Args:
        key: A JAX random key.
        X: The table, ``[rows, columns]``.
        n_components: The number of components. With fewer distinct rows, some slots stay unused.
        covariance_type: "full", "tied", "diag", "spherical", or one of "EII" to "VVV". An
            axis-aligned model gives variances ``[k, d]``, and any other ``[k, d, d]``.
        weights: One weight for each row.
        observed: A mask like ``X`` that is False in the missing cells, which may hold anything.
        n_init: How many starts run side by side. They take turns to see the data as it is,
            standardised and whitened. With given means there is one.
        seeding: "kmeans", "k-means++" (without k-means steps), "random_from_data" (random rows
            as centres) or "random" (random responsibilities).
        init: A start, in which any part may be None.
        fixed: The parts of ``init`` that stay as they are: some of "weights", "means" and
            "covariances", or a dict from those to a flag for each component.
        reg_covar: A number that is added to every variance, in place of a tiny relative floor.
        max_steps: The most EM steps for each start.
        tol: A start has converged once a step gains no more mean log-likelihood than this. With 0,
            it takes all its steps.
        unit: If ``X`` has been rescaled, what a recorded 1 has become, in all columns or in each.
        tile_bytes: The working memory for one tile. The default suits the device.
        mesh: Devices that share the rows, or the candidates if its axis is named so.

    Examples:
        >>> import jax
        >>> from jaxclust import datasets, mixture
        >>> X = datasets.load_faithful()
        >>> round(float(mixture.fit(jax.random.key(0), X, 2).log_likelihood) * len(X), 2)
        -1130.26
    """
    name = models.check_name(covariance_type)
    k = inputs.check_count("n_components", n_components)
    n_init = inputs.check_count("n_init", n_init)
    inputs.check_choice("seeding", seeding, starts.SEEDINGS)
    X, observed = inputs.as_gappy_table(X, observed, k, "n_components")
    given = held.check_start(init, k, X, name)
    flags = held.check_fixed(fixed, given, k, name)
    max_steps = inputs.as_limit("max_steps", max_steps)
    is_short = isinstance(max_steps, jax.Array) or max_steps < _HISTORY[0]
    n_init = n_init if given.means is None else 1
    models.check_memory([name], n_init, k, X.shape[1])
    design = _Design(k, name, n_init, seeding, _HISTORY[not is_short], tile_bytes)
    weights = inputs.as_weights(weights, X)
    options = (given, flags, reg_covar, max_steps, tol, unit)
    return _fit(key, X, weights, observed, options, design, mesh=mesh)


def block_size(table: Table, n_candidates: int, k: int) -> int:
    """Few candidates in a pass on a CPU, so that the last to converge does not carry the rest."""
    return (
        max(1, min(n_candidates, 2**15 // (len(table.values) * k)))
        if devices.on_cpu()
        else n_candidates
    )


@compiled("design")
def _fit(
    key: Array,
    X: Array,
    weights: Array | None,
    observed: Array | None,
    options: tuple,
    design: _Design,
) -> MixtureFit:
    found = run_search(functools.partial(_search, design), key, X, weights, observed, *options)
    return gradient.attach(found, found.solution, [design.name], X, weights, observed)


def _search(
    design: _Design,
    key: Array,
    X: Array,
    weights: Array | None,
    observed: Array | None,
    given: Mixture,
    flags: Mixture | None,
    reg_covar: Array | None,
    max_steps: Array,
    tol: Array,
    unit: Array,
) -> MixtureFit:
    names = [design.name]
    table = standardise(X, weights, observed, one_scale=models.are_round(names))
    is_diagonal = models.axis_aligned(names)
    plan = expectation.plan(
        X.shape,
        (block_size(table, design.n_init, design.k), design.k),
        is_diagonal,
        observed is not None,
        tile_bytes=design.tile_bytes,
        min_tiles=1 if weights is None else 8,
    )
    rows = tiling.tile(
        table.rows, plan.tile_rows, None if weights is None else tiling.n_used(weights)
    )
    model, is_tied = models.MODELS[design.name], models.is_tied(design.name)
    is_auto, has_rivals = reg_covar is None, design.n_init > 1
    # With a ridge and one start nothing reads this, and XLA drops it.
    limits = measure(table, is_diagonal, unit=unit)
    rule = Rule(jnp.int32(0), table.scale, limits if is_auto else None, reg_covar, flags)
    is_too_wide = ranking.is_too_wide(model, limits, design.k) if has_rivals else False

    def seed(means: Array | None) -> Mixture:
        shape = (design.n_init, design.k, is_diagonal)
        return starts.draw(key, table, *shape, design.seeding, means, is_too_wide=is_too_wide)

    maximise = functools.partial(rule.maximise, names)
    moments, holding = held.apply(given, flags, table, seed, maximise)

    def codes(block: Trial) -> models.Model:
        return models.look_up(names, jnp.zeros_like(block.n_steps))

    def step(block: Trial) -> Trial:
        after = trial.step(block, codes(block), holding(block.n_steps == 0), rows, is_tied=is_tied)
        # With missing cells, replacing what a component has not observed may rightly lose.
        return selection.unless_it_fell(block, after) if is_auto and observed is None else after

    def merit(block: Trial) -> Array:
        if not has_rivals:
            return block.log_likelihood
        added = maximisation.added_variances(block.scored.mixture, rule.scale, reg_covar, limits)
        return ranking.merit(block, codes(block), limits, added)

    best, has_converged, history = selection.best_start(
        trial.begin(moments, names),
        step,
        merit,
        head_starts=ranking.head_starts(moments, model, limits, is_too_wide),
        chance=ranking.chance(limits) if has_rivals else None,
        tol=tol,
        max_steps=max_steps,
        n_history=design.n_history,
        block_size=plan.block,
    )
    exact = expectation.expect(best.scored, rows, exact=True, is_tied=is_tied)
    return MixtureFit(
        mixture=rescale(tiling.take(best.scored.mixture, 0), table.scale, table.origin),
        log_likelihood=exact.log_likelihood[0] - table.log_volume,
        status=best.status(has_converged)[0],
        n_steps=best.n_steps[0] - 1,
        history=history - table.log_volume,
        solution=gradient.Solution.of(best, rule, table.origin),
    )
