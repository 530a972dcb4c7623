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
from jaxclust.mixture import expectation, gradient, held, models, starts, trial
from jaxclust.mixture.parameters import Mixture, rescale
from jaxclust.mixture.rule import Rule
from jaxclust.mixture.trial import Trial

N_INIT = 8
TOL = 1e-7
# A start is given up when this many steps like its last would not make it the best.
_HORIZON = 200
# Above this, one step's gain stands clear of float32's noise.
_COARSE_TOL = 5e-5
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
    tile_bytes: int | None = None,
    mesh: Mesh | None = None,
) -> MixtureFit:
    """Fit a Gaussian mixture by EM from greedy k-means++ starts. A collapsed start never wins.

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
        reg_covar: A number that is added to every variance, in place of the guard against collapse.
        max_steps: The most EM steps for each start.
        tol: A start has converged once a step gains no more mean log-likelihood than this. With 0,
            it takes all its steps.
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
    is_short = isinstance(max_steps, jax.Array) or max_steps < _HISTORY[0]
    n_init = n_init if given.means is None else 1
    models.check_memory([name], n_init, k, X.shape[1])
    design = _Design(k, name, n_init, seeding, _HISTORY[not is_short], tile_bytes)
    weights = inputs.as_weights(weights, X)
    options = (given, flags, reg_covar, max_steps, tol)
    return _fit(key, X, weights, observed, options, design, mesh=mesh)


def is_running(trials: Trial, tol: Array | float, max_steps: Array | int) -> Array:
    """Which starts have neither ended nor failed. Their first step only scores the start."""
    return trials.is_sound & ~_has_converged(trials, tol) & (trials.n_steps <= max_steps)


def _has_converged(trials: Trial, tol: Array | float) -> Array:
    gain = jnp.abs(trials.curve[..., -1] - trials.curve[..., -2])
    is_coarse = (tol > _COARSE_TOL) & (gain < tol) & (trials.n_steps > 1)
    return (trials.has_converged(tol) | is_coarse) & (tol > 0)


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
    rule = Rule.for_table(table, is_diagonal, reg_covar, flags)
    maximise = functools.partial(rule.maximise, names)

    def seed(means: Array | None) -> Mixture:
        return starts.draw(key, table, design.n_init, design.k, is_diagonal, design.seeding, means)

    moments, holding = held.apply(given, flags, table, seed, maximise)

    def step(state: tuple[Trial, Array]) -> tuple[Trial, Array]:
        block, history = state
        after = trial.step(
            block, holding(block.n_steps == 0), rows, is_tied=models.is_tied(design.name)
        )
        is_now = jnp.arange(design.n_history, dtype=jnp.int32)[None] == block.n_steps[:, None]
        history = jnp.where(is_now, after.log_likelihood[:, None], history)
        return tiling.choose(is_running(block, tol, max_steps), (after, history), state)

    def advance(state: tuple[Trial, Array]) -> tuple[Trial, Array]:
        last = state[0].n_steps + trial.ROUND

        def goes_on(current: tuple[Trial, Array]) -> Array:
            return jnp.any(is_running(current[0], tol, max_steps) & (current[0].n_steps < last))

        return lax.while_loop(goes_on, step, state)

    def review(state: tuple[Trial, Array]) -> tuple[Array, Array]:
        trials = state[0]
        is_new = trials.n_steps == 0
        best = jnp.max(jnp.where(trials.is_sound & ~is_new, trials.log_likelihood, -jnp.inf))
        hoped = trials.log_likelihood + _HORIZON / trial.ROUND * jnp.ptp(trials.curve, axis=-1)
        wanted = is_running(trials, tol, max_steps) & (is_new | (hoped >= best))
        return wanted, jnp.where(is_new, -jnp.inf, -hoped)

    history = jnp.full((design.n_init, design.n_history), jnp.nan, X.dtype)
    trials, history = race((trial.begin(moments, names), history), advance, review, plan.block)
    winner = jnp.lexsort((-trials.log_likelihood, ~trials.is_sound))[:1]
    best = tiling.take(trials, winner)
    exact = expectation.expect(best.scored, rows, exact=True, is_tied=models.is_tied(design.name))
    return MixtureFit(
        mixture=rescale(tiling.take(best.scored.mixture, 0), table.scale, table.origin),
        log_likelihood=exact.log_likelihood[0] - table.log_volume,
        status=best.status(_has_converged(best, tol))[0],
        n_steps=best.n_steps[0] - 1,
        history=history[winner[0]] - table.log_volume,
        solution=gradient.Solution.of(best, rule, table.origin),
    )
