"""A mixture with a given number of components, from a batch of starts."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import Mesh
from jaxtyping import Float, Int

from jaxclust.core import devices, inputs, tiling
from jaxclust.core.frame import Table, standardise
from jaxclust.core.programs import compiled, run_search
from jaxclust.core.race import race
from jaxclust.mixture import (
    expectation,
    gradient,
    held,
    maximisation,
    models,
    ranking,
    starts,
    trial,
)
from jaxclust.mixture.limits import measure
from jaxclust.mixture.parameters import Mixture, rescale
from jaxclust.mixture.rule import Rule
from jaxclust.mixture.trial import Trial

N_INIT = 8
TOL = 1e-7
# A start is given up when this many steps like its last would not make it the best.
_HORIZON = 200
# Above this, one step's gain stands clear of float32's noise.
_COARSE_TOL = 5e-5
# In units of epsilon: how far rounding alone moves a mean log-likelihood between two steps.
_LIKELIHOOD_NOISE = 16
# The gain of a step at which EM has slowed down. This is where scikit-learn stops.
_EARLY_TOL = 1e-3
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


class _Start(NamedTuple):
    """A batch of starts, as they are now and as they were when EM first slowed down.

    From a plateau EM may creep on into a spike, and the early state then has the greater merit.
    """

    trial: Trial
    history: Float[Array, "batch steps"]
    merit: Float[Array, " batch"]
    early: Trial
    early_merit: Float[Array, " batch"]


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


def is_running(trials: Trial, tol: Array | float, max_steps: Array | int) -> Array:
    """Which starts have neither ended nor failed. Their first step only scores the start."""
    return trials.is_sound & ~_has_converged(trials, tol) & (trials.n_steps <= max_steps)


def _has_converged(trials: Trial, tol: Array | float) -> Array:
    gain = jnp.abs(trials.curve[..., -1] - trials.curve[..., -2])
    is_coarse = (tol > _COARSE_TOL) & (gain < tol) & (trials.n_steps > 1)
    return (trials.has_converged(tol) | is_coarse) & (tol > 0)


def _unless_it_fell(before: Trial, after: Trial) -> Trial:
    """Take back a step that lost likelihood, as one can once a variance is near its floor.

    That leaves the start converged. Its first M-step may lose, since a start may be anything.
    """
    last = before.log_likelihood
    noise = _LIKELIHOOD_NOISE * jnp.finfo(last.dtype).eps * jnp.maximum(jnp.abs(last), 1)
    fell = (before.n_steps > 1) & ~(after.log_likelihood >= last - noise)
    flat = jnp.broadcast_to(last[:, None], before.curve.shape)
    return tiling.choose(fell, before._replace(curve=flat, n_steps=after.n_steps), after)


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
    is_too_wide = ranking.is_too_wide(model, limits, design.k) & has_rivals

    def seed(means: Array | None) -> Mixture:
        shape = (design.n_init, design.k, is_diagonal)
        return starts.draw(key, table, *shape, design.seeding, means, is_too_wide=is_too_wide)

    moments, holding = held.apply(
        given, flags, table, seed, functools.partial(rule.maximise, names)
    )
    head_starts = ranking.head_starts(moments, model, limits, is_too_wide if has_rivals else False)

    def codes(block: Trial) -> models.Model:
        return models.look_up(names, jnp.zeros_like(block.n_steps))

    def step(block: _Start) -> _Start:
        before = block.trial
        after = trial.step(
            before, codes(before), holding(before.n_steps == 0), rows, is_tied=is_tied
        )
        if is_auto and observed is None:
            after = _unless_it_fell(before, after)
        is_now = jnp.arange(design.n_history, dtype=jnp.int32)[None] == before.n_steps[:, None]
        history = jnp.where(is_now, after.log_likelihood[:, None], block.history)
        stepped = (after, history)
        after, history = tiling.choose(is_active(block), stepped, (before, block.history))
        return block._replace(trial=after, history=history)

    def has_just_slowed(block: _Start) -> Array:
        return has_rivals & (block.early.n_steps == 0) & _has_converged(block.trial, _EARLY_TOL)

    def is_active(block: _Start) -> Array:
        return is_running(block.trial, tol, max_steps) & ~has_just_slowed(block)

    def advance(block: _Start) -> _Start:
        last = block.trial.n_steps + trial.ROUND
        block = lax.while_loop(
            lambda some: jnp.any(is_active(some) & (some.trial.n_steps < last)), step, block
        )
        tried, merit = block.trial, block.trial.log_likelihood
        if has_rivals:
            added = maximisation.added_variances(
                tried.scored.mixture, rule.scale, reg_covar, limits
            )
            merit = ranking.merit(tried, codes(tried), limits, added)
        merit = jnp.where(jnp.isfinite(merit), merit, -jnp.inf)
        early = (tried, merit - ranking.chance(limits))
        early = tiling.choose(has_just_slowed(block), early, (block.early, block.early_merit))
        return _Start(tried, block.history, merit, *early)

    def review(batch: _Start) -> tuple[Array, Array]:
        merits, is_new = batch.merit + head_starts, batch.trial.n_steps == 0
        hoped = merits + _HORIZON / trial.ROUND * jnp.ptp(batch.trial.curve, axis=-1)
        may_win = jnp.isfinite(head_starts) & (is_new | (hoped >= jnp.max(merits)))
        wanted = may_win & is_running(batch.trial, tol, max_steps)
        return wanted, jnp.where(is_new, -jnp.inf, -hoped)

    first, unscored = trial.begin(moments, names), jnp.full(design.n_init, -jnp.inf, X.dtype)
    history = jnp.full((design.n_init, design.n_history), jnp.nan, X.dtype)
    batch = race(_Start(first, history, unscored, first, unscored), advance, review, plan.block)
    merits = jnp.maximum(batch.merit, batch.early_merit) + head_starts
    winner = tiling.take(batch, jnp.lexsort((-head_starts, -merits))[:1])
    is_early = winner.early_merit > winner.merit
    best = tiling.choose(is_early, winner.early, winner.trial)
    history = jnp.where(jnp.arange(design.n_history) < best.n_steps[0], winner.history[0], jnp.nan)
    exact = expectation.expect(best.scored, rows, exact=True, is_tied=is_tied)
    return MixtureFit(
        mixture=rescale(tiling.take(best.scored.mixture, 0), table.scale, table.origin),
        log_likelihood=exact.log_likelihood[0] - table.log_volume,
        status=best.status(_has_converged(best, tol) | is_early)[0],
        n_steps=best.n_steps[0] - 1,
        history=history - table.log_volume,
        solution=gradient.Solution.of(best, rule, table.origin),
    )
