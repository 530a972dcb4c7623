"""A fit's M-step as plain arrays, so that it can be taken up again after the search."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from jaxclust.mixture import guard, maximisation, models
from jaxclust.mixture.limits import Limits
from jaxclust.mixture.maximisation import Maximum
from jaxclust.mixture.parameters import Mixture


class Rule(NamedTuple):
    """How standardised moments become mixtures.

    Attributes:
        model: The position of the covariance model among the fit's names.
        scale: Each column's unit.
        limits: What the table supports, or None for a ridge of ``reg_covar``.
        fixed: A flag for each part and component, or None.
        rounding: That of ``limits`` in a guarded search, and None for plain EM.
    """

    model: Int[Array, ""]
    scale: Float[Array, " d"]
    limits: Limits | None
    reg_covar: Array | None
    fixed: Mixture | None
    rounding: Float[Array, " d"] | None = None

    @classmethod
    def guarded(cls, model: Array, scale: Array, limits: Limits) -> "Rule":
        """The rule of a search that compares different k."""
        return cls(model, scale, limits, None, None, limits.rounding)

    def maximise(
        self,
        names: Sequence[str],
        moments: Mixture,
        axes: Array | None,
        n_sweeps: int | None = None,
    ) -> Maximum:
        """The M-step for a block, with nothing held. ``n_sweeps`` is as in ``constrain``."""
        model = models.look_up(names, jnp.broadcast_to(self.model, len(moments.weights)))
        if self.limits is None or self.rounding is None:
            return maximisation.textbook(
                model, self.scale, self.reg_covar, moments, axes, n_sweeps, self.limits
            )
        return guard.maximise(model, self.limits, moments, axes, n_sweeps)

    def follow(
        self, names: Sequence[str], last: Maximum, moments: Mixture, n_sweeps: int | None = None
    ) -> Maximum:
        """The M-step after ``last``, whose fixed parts stay."""
        free = functools.partial(self.maximise, names, n_sweeps=n_sweeps)
        if self.fixed is None:
            return free(moments, last.axes)
        flags = Mixture(*(flag[None] for flag in self.fixed))
        return maximisation.holding(free, last.factored, flags, moments, last.axes)
