"""EM on a batch of starts, for as long as each may still turn out the best."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxclust.core import tiling
from jaxclust.core.race import race
from jaxclust.mixture.trial import ROUND, Trial

# A start is given up when this many steps like its last would not make it the best.
_HORIZON = 200
# Above this, one step's gain stands clear of float32's noise.
_COARSE_TOL = 5e-5
# In units of epsilon: how far rounding alone moves a mean log-likelihood between two steps.
_LIKELIHOOD_NOISE = 16
# The gain of a step at which EM has slowed down. This is where scikit-learn stops.
_EARLY_TOL = 1e-3


class _Start(NamedTuple):
    """A batch of starts, as they are now and as they were when EM first slowed down.

    From a plateau EM may creep on into a spike, and the early state then has the greater merit.
    """

    trial: Trial
    history: Float[Array, "batch steps"]
    merit: Float[Array, " batch"]
    early: Trial
    early_merit: Float[Array, " batch"]


def is_running(trials: Trial, tol: Array | float, max_steps: Array | int) -> Array:
    """Which starts have neither ended nor failed. Their first step only scores the start."""
    return trials.is_sound & ~_has_converged(trials, tol) & (trials.n_steps <= max_steps)


def _has_converged(trials: Trial, tol: Array | float) -> Array:
    gain = jnp.abs(trials.curve[..., -1] - trials.curve[..., -2])
    is_coarse = (tol > _COARSE_TOL) & (gain < tol) & (trials.n_steps > 1)
    return (trials.has_converged(tol) | is_coarse) & (tol > 0)


def unless_it_fell(before: Trial, after: Trial) -> Trial:
    """Take back a step that lost likelihood, as one can once a variance is near its floor.

    That leaves the start converged. Its first M-step may lose, since a start may be anything.
    """
    last = before.log_likelihood
    noise = _LIKELIHOOD_NOISE * jnp.finfo(last.dtype).eps * jnp.maximum(jnp.abs(last), 1)
    fell = (before.n_steps > 1) & ~(after.log_likelihood >= last - noise)
    flat = jnp.broadcast_to(last[:, None], before.curve.shape)
    return tiling.choose(fell, before._replace(curve=flat, n_steps=after.n_steps), after)


def best_start(
    first: Trial,
    step: Callable[[Trial], Trial],
    merit: Callable[[Trial], Array],
    *,
    head_starts: Float[Array, " starts"],
    chance: Array | None,
    tol: Array,
    max_steps: Array,
    n_history: int,
    block_size: int,
) -> tuple[Trial, Bool[Array, " 1"], Float[Array, " steps"]]:
    """The start of the greatest merit as a block of one, whether it converged, and its history.

    ``head_starts`` are added to the merits. A start's early state replaces its last one if its
    merit is greater by more than ``chance``. With None, it never does.
    """
    steps = jnp.arange(n_history, dtype=jnp.int32)

    def has_just_slowed(block: _Start) -> Array:
        is_slow = (block.early.n_steps == 0) & _has_converged(block.trial, _EARLY_TOL)
        return is_slow & (chance is not None)

    def is_active(block: _Start) -> Array:
        return is_running(block.trial, tol, max_steps) & ~has_just_slowed(block)

    def take_step(block: _Start) -> _Start:
        after, is_now = step(block.trial), steps[None] == block.trial.n_steps[:, None]
        stepped = (after, jnp.where(is_now, after.log_likelihood[:, None], block.history))
        after, history = tiling.choose(is_active(block), stepped, (block.trial, block.history))
        return block._replace(trial=after, history=history)

    def advance(block: _Start) -> _Start:
        last = block.trial.n_steps + ROUND
        block = lax.while_loop(
            lambda some: jnp.any(is_active(some) & (some.trial.n_steps < last)), take_step, block
        )
        merits = merit(block.trial)
        block = block._replace(merit=jnp.where(jnp.isfinite(merits), merits, -jnp.inf))
        if chance is None:
            return block
        now, kept = (block.trial, block.merit - chance), (block.early, block.early_merit)
        early, early_merit = tiling.choose(has_just_slowed(block), now, kept)
        return block._replace(early=early, early_merit=early_merit)

    def review(batch: _Start) -> tuple[Array, Array]:
        merits, is_new = batch.merit + head_starts, batch.trial.n_steps == 0
        hoped = merits + _HORIZON / ROUND * jnp.ptp(batch.trial.curve, axis=-1)
        may_win = jnp.isfinite(head_starts) & (is_new | (hoped >= jnp.max(merits)))
        wanted = may_win & is_running(batch.trial, tol, max_steps)
        return wanted, jnp.where(is_new, -jnp.inf, -hoped)

    unscored = jnp.full_like(first.penalty, -jnp.inf)
    history = jnp.full((len(unscored), n_history), jnp.nan, unscored.dtype)
    batch = race(_Start(first, history, unscored, first, unscored), advance, review, block_size)
    merits = jnp.maximum(batch.merit, batch.early_merit) + head_starts
    winner = tiling.take(batch, jnp.lexsort((-head_starts, -merits))[:1])
    is_early = winner.early_merit > winner.merit
    best = tiling.choose(is_early, winner.early, winner.trial)
    history = jnp.where(steps < best.n_steps[0], winner.history[0], jnp.nan)
    return best, _has_converged(best, tol) | is_early, history
