"""EM (Dempster, Laird and Rubin, 1977) for a block of candidates: its state, its step and its end.

Every fit and search takes these steps. ``streaming.StreamedEM`` changes only where the sums over
the rows come from.
"""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from jaxclust.core.arrays import namespace
from jaxclust.core.status import Status
from jaxclust.core.tiling import Tiles, choose
from jaxclust.mixture import fixed, tuning
from jaxclust.mixture.covariance import unobserved
from jaxclust.mixture.expectation import Expectation
from jaxclust.mixture.families import missing
from jaxclust.mixture.families.base import Family, MStepConfig, MStepResult
from jaxclust.mixture.parameters import Components, Mixture, Statistics
from jaxclust.mixture.tuning import ROUND

# A discount of e to the minus this is still a normal float32 number.
_LARGEST_EXPONENT = 60
# In units of epsilon: how far rounding alone moves a mean log-likelihood between two steps.
_LIKELIHOOD_NOISE = 16


class EMState(NamedTuple):
    """A batch of candidates.

    Attributes:
        statistics: What the next M-step starts from.
        components: The parameters that the last log-likelihood belongs to.
        axes: As in ``MStepResult``.
        curve: What EM maximises, at each of the last few steps: the mean log-likelihood, less the
            penalty.
        uncertainty: As in ``Expectation``.
        n_steps: The steps taken so far. The first only scores the start.
        n_pooled: As in ``MStepResult``.
        n_collapses: How often that number has risen.
        penalty: As in ``Expectation``.
        model: The position of each candidate's model among its family's names.
    """

    statistics: Statistics
    components: Components
    axes: Array | None
    curve: Float[Array, "batch round"]
    uncertainty: Float[Array, " batch"]
    n_steps: Int[Array, " batch"]
    n_pooled: Int[Array, " batch"]
    n_collapses: Int[Array, " batch"]
    penalty: Float[Array, " batch"]
    model: Int[Array, " batch"]

    @property
    def mixture(self) -> Mixture:
        """The parameters."""
        return self.components.mixture

    @property
    def log_likelihood(self) -> Array:
        """Their mean log-likelihood."""
        return self.curve[..., -1] + self.penalty

    @property
    def is_sound(self) -> Array:
        """Whether the candidate has neither collapsed nor lost its numbers."""
        is_finite = namespace(self.curve).isfinite(self.log_likelihood)
        return (self.n_collapses < tuning.MOST_COLLAPSES) & is_finite

    def has_settled(self, tol: Any) -> Array:
        """Whether the last round changed the mean log-likelihood by ``tol`` a step, or less."""
        change = self.curve.max(axis=-1) - self.curve.min(axis=-1)
        rounding = 2 * np.finfo(self.mixture.means.dtype).eps * abs(self.log_likelihood)
        # Unless a component was pooled, EM only falls by rounding: there is nothing left to gain.
        fell = (self.curve[..., -1] <= self.curve[..., 0]) & (self.n_pooled + self.n_collapses == 0)
        return (self.n_steps >= ROUND) & ((change <= (ROUND - 1) * tol + rounding) | fell)

    def has_converged(self, tol: Any) -> Array:
        """The stopping rule for a user's ``tol``. With 0, a candidate takes all its steps."""
        gain = abs(self.curve[..., -1] - self.curve[..., -2])
        is_coarse = (tol > tuning.COARSE_TOL) & (gain < tol) & (self.n_steps > 1)
        return (self.has_settled(tol) | is_coarse) & (tol > 0)

    def is_running(self, tol: Any, max_steps: Any) -> Array:
        """Whether a candidate has neither ended nor failed."""
        return self.is_sound & ~self.has_converged(tol) & (self.n_steps <= max_steps)

    def status(self, has_converged: Any) -> Array:
        """How each candidate stands, as a ``Status``."""
        xp = namespace(self.curve)
        status = xp.where(has_converged, Status.CONVERGED.value, Status.UNFINISHED.value)
        status = xp.where(self.is_sound, status, Status.COLLAPSED.value)
        return xp.where(xp.isfinite(self.log_likelihood), status, Status.NOT_FINITE.value)


def init(statistics: Statistics, family: Family, model: Any = None) -> EMState:
    """Candidates that have taken no step yet. They are of the first model, unless told."""
    xp, size = namespace(statistics), len(statistics.weights)
    zeros, curve = xp.zeros(size, np.int32), xp.zeros((size, ROUND), statistics.weights.dtype)
    unscored = Components(Mixture(*statistics), xp.zeros_like(statistics.covariances))
    counts = (zeros, zeros, zeros, curve[:, 0], zeros if model is None else model)
    return EMState(statistics, unscored, family.first_axes(statistics), curve, curve[:, 0], *counts)


def m_step(
    family: Family, config: MStepConfig, state: EMState, is_differentiable: bool = False
) -> MStepResult:
    """The family's M-step, in which the fixed parts stay as they are."""

    def free(statistics: Statistics) -> MStepResult:
        return family.m_step(statistics, state.model, config, state.axes, is_differentiable)

    if config.fixed is None:
        return free(state.statistics)
    flags = Mixture(*(jnp.asarray(part)[jnp.minimum(state.n_steps, 1)] for part in config.fixed))
    return fixed.m_step(free, state.statistics, state.components, flags)


def e_step(
    family: Family,
    components: Components,
    rows: Tiles,
    rounding: Float[Array, " d"] | None = None,
    exact: Array | bool = False,
    is_part: bool = False,
) -> Expectation:
    """The family's E-step, for rows that may have missing cells or be rounded.

    ``rounding`` is the variance of each value within its recording step. Over that interval, a
    component's expected log-density is lower by ``tr(precision @ diag(rounding)) / 2``.
    """
    if rounding is not None:
        losses = jnp.sum(components.precision_diagonals * rounding[None, None], axis=-1) / 2
        least = jnp.min(
            jnp.where(components.mixture.weights > 0, losses, jnp.inf), 1, keepdims=True
        )
        exponents = jnp.clip(losses - least, 0, _LARGEST_EXPONENT)
        discounted = components._replace(discounts=jnp.exp(-exponents))
        found = e_step(family, discounted, rows, None, exact, is_part)
        rest = jnp.sum(found.statistics.weights * (losses - exponents), axis=1)
        return found._replace(penalty=found.penalty + rest)
    if rows.arrays.observed is not None:
        return missing.e_step(family.complete, components, rows)
    return family.e_step(components, rows, exact, is_part)


@dataclasses.dataclass
class EM:
    """The steps on one table, inside a program."""

    family: Family
    config: MStepConfig
    rows: Any

    def m_step(self, state: EMState) -> MStepResult:
        """The parameters that are best for a block's statistics."""
        return m_step(self.family, self.config, state)

    def e_step(self, components: Components, model: Array, exact: Array | bool) -> Expectation:
        """One pass over the rows."""
        found = e_step(self.family, components, self.rows, self.config.rounding, exact)
        filled = unobserved.fill(found.statistics, found.coverage, self.family.has_own_shape(model))
        return found._replace(statistics=filled)

    def step(self, state: EMState, exact: Array | bool = False) -> EMState:
        """An M-step and an E-step."""
        components, axes, n_pooled = self.m_step(state)
        found = self.e_step(components, state.model, exact)
        xp, is_first = namespace(state.curve), state.n_steps == 0
        latest = (found.log_likelihood - found.penalty)[:, None]
        return EMState(
            statistics=found.statistics,
            components=components,
            axes=axes,
            curve=xp.where(
                is_first[:, None], latest, xp.concat([state.curve[:, 1:], latest], axis=1)
            ),
            uncertainty=found.uncertainty,
            n_steps=state.n_steps + 1,
            n_pooled=n_pooled,
            n_collapses=state.n_collapses + ((n_pooled > state.n_pooled) & ~is_first).astype("i4"),
            penalty=found.penalty,
            model=state.model,
        )

    def ascend(self, state: EMState, has_gaps: bool) -> EMState:
        """A step of plain EM, taken back if it loses, as one can once a variance is at its floor.

        That leaves the candidate converged. A first M-step may lose, since a start may be
        anything, and so may a step with a ridge, or one that replaces an unobserved column. A
        loss that is only rounding counts as no change.
        """
        after, last, xp = self.step(state), state.log_likelihood, namespace(state.curve)
        if has_gaps or self.config.ridge is not None:
            return after
        weights, means, _ = after.mixture
        eps = np.finfo(means.dtype).eps
        # A tight component's whitened rows are differences of large, rounded numbers.
        errors = (after.components.precision_diagonals * (eps * means) ** 2).sum(axis=-1)
        noise = _LIKELIHOOD_NOISE * eps * xp.maximum(abs(last), 1) + (weights * errors).sum(axis=1)
        fell = (state.n_steps > 1) & ~(after.log_likelihood >= last - noise)
        best = xp.where(state.n_steps > 1, last, -np.inf)[:, None]
        latest = xp.maximum(after.curve[:, -1:], best)
        after = after._replace(curve=xp.concat([after.curve[:, :-1], latest], axis=1))
        flat = xp.broadcast_to(last[:, None], state.curve.shape)
        return choose(fell, state._replace(curve=flat, n_steps=after.n_steps), after)

    def round(self, state: EMState, exact: Array | bool = False) -> EMState:
        """``ROUND`` steps."""
        return lax.fori_loop(0, ROUND, lambda _, current: self.step(current, exact), state)
