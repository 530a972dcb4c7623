"""Candidates under guarded EM, advanced a round of steps at a time."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from jaxclust.core.status import Status
from jaxclust.core.tiling import Rows
from jaxclust.mixture import expectation, guard
from jaxclust.mixture.factor import Factored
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
        curve: The mean log-likelihood at each step of the last round.
        uncertainty: As in ``Expectation``.
        n_steps: The steps taken so far.
        n_borrowing: How many components borrow a variance (see ``guard``).
        n_slips: How often that number has risen.
    """

    moments: Mixture
    scored: Factored
    curve: Float[Array, "batch round"]
    uncertainty: Float[Array, " batch"]
    n_steps: Int[Array, " batch"]
    n_borrowing: Int[Array, " batch"]
    n_slips: Int[Array, " batch"]

    @property
    def log_likelihood(self) -> Array:
        """The mean log-likelihood of ``scored``."""
        return self.curve[..., -1]

    @property
    def is_sound(self) -> Array:
        """Whether the candidate has neither collapsed nor lost its numbers."""
        return (self.n_slips < _RELAPSE) & jnp.isfinite(self.log_likelihood)

    def has_converged(self, tol: Array | float) -> Array:
        """Whether the last round changed the mean log-likelihood by ``tol`` a step, or less."""
        change = jnp.max(self.curve, axis=-1) - jnp.min(self.curve, axis=-1)
        rounding = 2 * jnp.finfo(change.dtype).eps * jnp.abs(self.log_likelihood)
        # Unless a component has slipped, EM only falls by rounding: there is nothing left to gain.
        fell = (self.log_likelihood <= self.curve[..., 0]) & (self.n_borrowing + self.n_slips == 0)
        return (self.n_steps > 0) & ((change <= (ROUND - 1) * tol + rounding) | fell)

    def status(self, tol: Array | float) -> Array:
        """How each candidate stands, as a ``Status``."""
        status = jnp.where(self.has_converged(tol), Status.CONVERGED.value, Status.UNFINISHED.value)
        status = jnp.where(self.is_sound, status, Status.COLLAPSED.value)
        return jnp.where(jnp.isfinite(self.log_likelihood), status, Status.NOT_FINITE.value)


def begin(moments: Mixture) -> Trial:
    """Candidates that have taken no step yet."""
    size, dtype = len(moments.weights), moments.weights.dtype
    zeros = jnp.zeros(size, jnp.int32)
    scored = Factored(moments, jnp.zeros_like(moments.covariances))
    curve = jnp.zeros((size, ROUND), dtype)
    return Trial(moments, scored, curve, jnp.zeros(size, dtype), zeros, zeros, zeros)


def advance(
    trial: Trial, model: Model, rows: Rows, limits: guard.Limits, exact: Array | bool = False
) -> Trial:
    """Take one round of steps for a block. ``exact`` is as in ``expectation.expect``."""

    def step(current: Trial, _: None) -> tuple[Trial, Array]:
        scored, n_borrowing = guard.maximise(current.moments, model, limits)
        found = expectation.expect(scored, rows, exact)
        slipped = (n_borrowing > current.n_borrowing) & (current.n_steps > 0)
        following = current._replace(
            moments=found.moments,
            scored=scored,
            uncertainty=found.uncertainty,
            n_steps=current.n_steps + 1,
            n_borrowing=n_borrowing,
            n_slips=current.n_slips + slipped.astype(jnp.int32),
        )
        return following, found.log_likelihood

    trial, curve = lax.scan(step, trial, length=ROUND)
    return trial._replace(curve=curve.T)
