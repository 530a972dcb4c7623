"""Candidates under EM, advanced a round of steps at a time."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from jaxclust.core.status import Status
from jaxclust.core.tiling import Rows
from jaxclust.mixture import constraint, expectation, guard, unobserved
from jaxclust.mixture.factor import Factored
from jaxclust.mixture.limits import Limits
from jaxclust.mixture.maximisation import Maximise
from jaxclust.mixture.models import Model
from jaxclust.mixture.parameters import Mixture

ROUND = 5
_RELAPSE = 2


class Trial(NamedTuple):
    """A batch of candidates.

    Attributes:
        moments: What the next M-step starts from. They are free of any model, so a candidate can
            change its model, or split along an axis that its model does not see.
        scored: The mixture that the last log-likelihood belongs to.
        axes: As in ``constraint.constrain``.
        curve: What EM maximises, at each of the last few steps: the mean log-likelihood, less the
            penalty.
        uncertainty: As in ``Expectation``.
        n_steps: The steps taken so far.
        n_borrowing: How many components borrow a variance (see ``guard``).
        n_slips: How often that number has risen.
        penalty: As in ``Expectation``.
    """

    moments: Mixture
    scored: Factored
    axes: Array | None
    curve: Float[Array, "batch round"]
    uncertainty: Float[Array, " batch"]
    n_steps: Int[Array, " batch"]
    n_borrowing: Int[Array, " batch"]
    n_slips: Int[Array, " batch"]
    penalty: Float[Array, " batch"]

    @property
    def log_likelihood(self) -> Array:
        """The mean log-likelihood of ``scored``."""
        return self.curve[..., -1] + self.penalty

    @property
    def is_sound(self) -> Array:
        """Whether the candidate has neither collapsed nor lost its numbers."""
        return (self.n_slips < _RELAPSE) & jnp.isfinite(self.log_likelihood)

    def has_converged(self, tol: Array | float) -> Array:
        """Whether the last round changed the mean log-likelihood by ``tol`` a step, or less."""
        change = jnp.max(self.curve, axis=-1) - jnp.min(self.curve, axis=-1)
        rounding = 2 * jnp.finfo(change.dtype).eps * jnp.abs(self.log_likelihood)
        # Unless a component has slipped, EM only falls by rounding: there is nothing left to gain.
        fell = (self.curve[..., -1] <= self.curve[..., 0]) & (self.n_borrowing + self.n_slips == 0)
        return (self.n_steps >= ROUND) & ((change <= (ROUND - 1) * tol + rounding) | fell)

    def status(self, has_converged: Array) -> Array:
        """How each candidate stands, as a ``Status``."""
        status = jnp.where(has_converged, Status.CONVERGED.value, Status.UNFINISHED.value)
        status = jnp.where(self.is_sound, status, Status.COLLAPSED.value)
        return jnp.where(jnp.isfinite(self.log_likelihood), status, Status.NOT_FINITE.value)


def begin(moments: Mixture, names: Sequence[str]) -> Trial:
    """Candidates that have taken no step yet, for a search among these models."""
    size, dtype = len(moments.weights), moments.weights.dtype
    zeros = jnp.zeros(size, jnp.int32)
    scored = Factored(moments, jnp.zeros_like(moments.covariances))
    curve, axes = jnp.zeros((size, ROUND), dtype), constraint.first_axes(moments, names)
    return Trial(moments, scored, axes, curve, curve[:, 0], zeros, zeros, zeros, curve[:, 0])


def step(trial: Trial, model: Model, maximise: Maximise, rows: Rows, **form: Any) -> Trial:
    """An M-step and an E-step for a block. The options are those of ``expectation.expect``."""
    scored, axes, n_borrowing = maximise(trial.moments, trial.axes)
    found = expectation.expect(scored, rows, **form)
    is_first, latest = trial.n_steps == 0, (found.log_likelihood - found.penalty)[:, None]
    curve = jnp.concatenate([trial.curve[:, 1:], latest], axis=1)
    slipped = (n_borrowing > trial.n_borrowing) & ~is_first
    return Trial(
        moments=unobserved.fill(found.moments, found.coverage, model),
        scored=scored,
        axes=axes,
        curve=jnp.where(is_first[:, None], latest, curve),
        uncertainty=found.uncertainty,
        n_steps=trial.n_steps + 1,
        n_borrowing=n_borrowing,
        n_slips=trial.n_slips + slipped.astype(jnp.int32),
        penalty=found.penalty,
    )


def guarded_step(trial: Trial, model: Model, limits: Limits, rows: Rows, **form: Any) -> Trial:
    """A step of a search that compares different k."""
    maximise = functools.partial(guard.maximise, model, limits)
    return step(trial, model, maximise, rows, rounding=limits.rounding, **form)


def advance(trial: Trial, model: Model, limits: Limits, rows: Rows, **form: Any) -> Trial:
    """Take one round of guarded steps."""
    return lax.fori_loop(
        0, ROUND, lambda _, current: guarded_step(current, model, limits, rows, **form), trial
    )
