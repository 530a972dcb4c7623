"""A mixture with a given number of components, from a batch of starts."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import Mesh
from jaxtyping import Float, Int

from jaxclust.core import inputs, loops, tiling
from jaxclust.core.backend import Backend
from jaxclust.core.programs import compiled, run_search
from jaxclust.data import limits
from jaxclust.data.standardizer import Standardizer
from jaxclust.data.tables import Table, standardise
from jaxclust.mixture import families, gradient, starts, steps, tuning
from jaxclust.mixture import fixed as fixing
from jaxclust.mixture.covariance import cholesky, ranking
from jaxclust.mixture.families.base import Family, MStepConfig
from jaxclust.mixture.matrices import DIAGONAL
from jaxclust.mixture.parameters import Mixture, Statistics, from_users, to_users
from jaxclust.mixture.steps import EM, EMState

_HISTORY = (2**10, 2**16)


class MixtureFit(NamedTuple):
    """The best start's result.

    Attributes:
        mixture: Its parameters.
        log_likelihood: Their mean log-likelihood.
        status: A ``Status``.
        n_steps: The EM steps that it took.
        history: The mean log-likelihood of the start and after each step, then NaN.
        solution: The standardised state that EM ended in, which gradients are taken at.
    """

    mixture: Mixture
    log_likelihood: Float[Array, ""]
    status: Int[Array, ""]
    n_steps: Int[Array, ""]
    history: Float[Array, " steps"]
    solution: gradient.Solution


@dataclasses.dataclass(frozen=True)
class FitConfig:
    """The choices that a fit is compiled for."""

    k: int
    family: Family
    n_init: int
    seeding: str
    n_history: int

    @classmethod
    def checked(
        cls,
        k: int,
        d: int,
        family: Family,
        n_init: int,
        seeding: str,
        given: "Settings",
        backend: Backend,
    ) -> "FitConfig":
        """From a user's options."""
        n_init = inputs.check_count("n_init", n_init)
        n_init = n_init if given.start.means is None else 1
        family.check_memory(n_init, k, d, backend)
        is_short = isinstance(given.max_steps, jax.Array) or given.max_steps < _HISTORY[0]
        return cls(k, family, n_init, seeding, _HISTORY[not is_short])


class Settings(NamedTuple):
    """The choices that can change without compiling again. ``fixed`` is as in ``MStepConfig``."""

    start: Mixture
    fixed: Mixture | None
    reg_covar: Any
    max_steps: Any
    tol: Any

    def m_step_config(
        self, table: Table, standardizer: Standardizer, config: FitConfig, mesh: Any = None
    ) -> MStepConfig:
        """For this table. One start with a ridge needs to know nothing about it."""
        ridge, found = self.reg_covar, None
        if ridge is None or config.n_init > 1:
            found = limits.measure(table, config.family.has_correlations, mesh=mesh)
        if ridge is not None:
            ridge = (ridge / standardizer.scale**2).astype(table.values.dtype)
        return MStepConfig(table.units, found, ridge, fixed=self.fixed)


def fit(
    key: Array,
    X: Any,
    n_components: int,
    *,
    covariance_type: str = "full",
    weights: Any = None,
    observed: Any = None,
    n_init: int = tuning.N_INIT,
    seeding: str = "kmeans",
    init: Mixture | None = None,
    fixed: Any = None,
    reg_covar: float | None = None,
    max_steps: int = 1000,
    tol: float = tuning.TOL,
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
        tile_bytes: The working memory for one tile. The default suits the device.
        mesh: Devices that share the rows, or the candidates if its axis is named so.

    Examples:
        >>> import jax
        >>> from jaxclust import datasets, mixture
        >>> X = datasets.load_faithful()
        >>> round(float(mixture.fit(jax.random.key(0), X, 2).log_likelihood) * len(X), 2)
        -1130.26
    """
    family, k = families.of(covariance_type), inputs.check_count("n_components", n_components)
    inputs.check_choice("seeding", seeding, starts.SEEDINGS)
    X, observed = inputs.as_gappy_table(X, observed, k, "n_components")
    start, backend = fixing.check_start(init, k, X, family), Backend.of(X, tile_bytes, mesh)
    flags = fixing.by_step(start, fixing.check_fixed(fixed, start, k, covariance_type), k)
    settings = Settings(start, flags, reg_covar, inputs.as_limit("max_steps", max_steps), tol)
    config = FitConfig.checked(k, X.shape[1], family, n_init, seeding, settings, backend)
    return _fit(
        key, X, inputs.as_weights(weights, X), observed, settings, backend, config, mesh=mesh
    )


@compiled("config")
def _fit(
    key: Array,
    X: Array,
    weights: Array | None,
    observed: Array | None,
    settings: Settings,
    backend: Backend,
    config: FitConfig,
) -> MixtureFit:
    def in_users_units(key: Array, rows: tuple[Array, Any, Any], given: Settings) -> MixtureFit:
        table, standardizer = standardise(*rows, config.family.is_round, backend)
        m_config = given.m_step_config(table, standardizer, config)
        start = from_users(given.start, standardizer)
        found = search(key, table, m_config, start, given.max_steps, given.tol, config)
        log_volume = standardizer.log_volume(table.observed_shares)
        return MixtureFit(
            mixture=to_users(tiling.take(found.state.mixture, 0), standardizer),
            log_likelihood=found.log_likelihood - log_volume,
            status=found.status,
            n_steps=found.state.n_steps[0] - 1,
            history=found.history - log_volume,
            solution=gradient.Solution(found.state, m_config, standardizer, config.family, backend),
        )

    found = run_search(backend, in_users_units, key, (X, weights, observed), settings)
    return gradient.attach(found, found.solution, X, weights, observed)


class Winner(NamedTuple):
    """The best start as a standardised block of one, with its exact mean log-likelihood."""

    state: EMState
    log_likelihood: Float[Array, ""]
    status: Int[Array, ""]
    history: Float[Array, " steps"]


def block_size(table: Table, n_candidates: int, k: int) -> int:
    """The most candidates that go through a pass together."""
    return max(1, min(n_candidates, table.backend.em_block_cells // (len(table.values) * k)))


def search(
    key: Array,
    table: Table,
    m_config: MStepConfig,
    start: Mixture,
    max_steps: Any,
    tol: Any,
    config: FitConfig,
    mesh: Mesh | None = None,
) -> Winner:
    """Seed the starts on a standardised table, and run EM on each while it may turn out best."""
    family, k, given = config.family, config.k, tiling.take(start, None)
    statistics = Statistics(*given)
    if any(part is None for part in given):
        is_too_wide = config.n_init > 1 and family.is_too_wide(m_config.limits, k)
        shape = (config.n_init, k, config.seeding)
        # Models that store their statistics alike share the program.
        alike = families.of("diag" if family.storage is DIAGONAL else "full")
        statistics = _draw(key, table, alike, *shape, given.means, None, is_too_wide, mesh=mesh)
    return _converge(statistics, given, table, m_config, max_steps, tol, config, mesh=mesh)


_draw = compiled("n_starts", "k", "method")(starts.draw)


@compiled("config")
def _converge(
    statistics: Statistics,
    given: Mixture,
    table: Table,
    m_config: MStepConfig,
    max_steps: Array,
    tol: Array,
    config: FitConfig,
) -> Winner:
    family, k, has_gaps = config.family, config.k, table.observed is not None
    slots, min_tiles = (block_size(table, config.n_init, k), k), 1 if table.n_used is None else 8
    plan = family.plan(table.backend, table.values.shape, slots, has_gaps, min_tiles=min_tiles)
    em = EM(family, m_config, table.tiles(plan))
    first = steps.init(statistics, family)
    if m_config.fixed is not None:
        # Stand-ins for the parts that were not given are never fixed.
        pairs = zip(given, statistics, strict=True)
        whole = Mixture(*(b if a is None else jnp.broadcast_to(a, b.shape) for a, b in pairs))
        first = first._replace(components=cholesky.prepare(whole))

    best, has_converged, history = _best_start(first, em, tol, max_steps, config, plan.block)
    exact = em.e_step(best.components, best.model, exact=True)
    return Winner(best, exact.log_likelihood[0], best.status(has_converged)[0], history)


class _Start(NamedTuple):
    """A batch of starts, as they are now and as they were when EM first slowed down.

    From a plateau EM may creep on into a spike, and the early state then has the greater merit:
    its mean log-likelihood, less what that owes to spikes and overfitting.
    """

    state: EMState
    history: Float[Array, "batch steps"]
    merit: Float[Array, " batch"]
    early: EMState
    early_merit: Float[Array, " batch"]


def _best_start(
    first: EMState, em: EM, tol: Array, max_steps: Array, config: FitConfig, block: int
) -> tuple[EMState, Array, Array]:
    """The start of the greatest merit as a block of one, whether it converged, and its history."""
    each, has_rivals = jnp.arange(config.n_history, dtype=jnp.int32), config.n_init > 1
    head_starts = jnp.zeros_like(first.penalty)
    if has_rivals:
        head_starts = em.family.head_starts(first.statistics, em.config)

    def has_just_slowed(some: _Start) -> Array:
        return (some.early.n_steps == 0) & some.state.has_converged(tuning.EARLY_TOL) & has_rivals

    def is_active(some: _Start) -> Array:
        return some.state.is_running(tol, max_steps) & ~has_just_slowed(some)

    def step(some: _Start) -> _Start:
        after = em.ascend(some.state, em.rows.arrays.observed is not None)
        is_now = each[None] == some.state.n_steps[:, None]
        stepped = (after, jnp.where(is_now, after.log_likelihood[:, None], some.history))
        after, history = tiling.choose(is_active(some), stepped, (some.state, some.history))
        return some._replace(state=after, history=history)

    def advance(some: _Start) -> _Start:
        last = some.state.n_steps + tuning.ROUND
        some = lax.while_loop(
            lambda s: jnp.any(is_active(s) & (s.state.n_steps < last)), step, some
        )
        state, merit = some.state, some.state.log_likelihood
        if has_rivals:
            merit -= em.family.overstatement(state.components, state.uncertainty, em.config)
        some = some._replace(merit=jnp.where(jnp.isfinite(merit), merit, -jnp.inf))
        if not has_rivals:
            return some
        # The early state has to be better by more than chance.
        now = (state, some.merit - ranking.chance(em.config.limits))
        early, merit = tiling.choose(has_just_slowed(some), now, (some.early, some.early_merit))
        return some._replace(early=early, early_merit=merit)

    def bar(merits: Array) -> Array:
        best = jnp.max(merits)
        return best - tuning.SAME_SCORE * jnp.maximum(abs(best), 1)

    def priority(batch: _Start) -> tuple[Array, Array]:
        merits, is_new = batch.merit + head_starts, batch.state.n_steps == 0
        hoped = merits + tuning.HORIZON / tuning.ROUND * jnp.ptp(batch.state.curve, axis=-1)
        may_win = jnp.isfinite(head_starts) & (is_new | (hoped >= bar(merits)))
        return may_win & batch.state.is_running(tol, max_steps), jnp.where(is_new, -jnp.inf, -hoped)

    unscored = jnp.full_like(first.penalty, -jnp.inf)
    history = jnp.full((len(unscored), len(each)), jnp.nan, unscored.dtype)
    batch = _Start(first, history, unscored, first, unscored)
    batch = loops.schedule(batch, advance, priority, block)
    merits = jnp.maximum(batch.merit, batch.early_merit) + head_starts
    winner = tiling.take(batch, jnp.lexsort((-head_starts, merits < bar(merits)))[:1])
    is_early = winner.early_merit > winner.merit
    best = tiling.choose(is_early, winner.early, winner.state)
    history = jnp.where(each < best.n_steps[0], winner.history[0], jnp.nan)
    return best, best.has_converged(tol) | is_early, history
