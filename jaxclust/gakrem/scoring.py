"""From EM's log-likelihoods to scores, real and foreseen."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxclust.core.arrays import namespace
from jaxclust.data.limits import Limits
from jaxclust.gakrem import tuning
from jaxclust.gakrem.criteria import Criterion, Summary
from jaxclust.mixture.families.base import Family
from jaxclust.mixture.steps import EMState
from jaxclust.mixture.tuning import ROUND


class Record(NamedTuple):
    """The numbers that a score is made of. ``model`` indexes the search's covariance types.

    ``penalty`` is what the log-likelihood loses when each value is spread over its recording step.
    ``n_outlying`` counts the components that hold only gross outliers.
    """

    log_likelihood: Any
    uncertainty: Any
    n_components: Any
    model: Any
    penalty: Any
    n_outlying: Any

    def shifted(self, change: Any) -> "Record":
        """With this added to the log-likelihoods."""
        return self._replace(log_likelihood=self.log_likelihood + change)


def record(candidates: EMState, limits: Limits) -> Record:
    """The records of a batch. An outlying component is a row or two that lie far from the rest."""
    weights, means, _ = mixture = candidates.mixture
    is_lone = (weights > 0) & (weights * limits.support < 2.5)
    n_outlying = (is_lone & (abs(means) > tuning.OUTLYING).any(-1)).sum(-1, dtype="i4")
    counts = (mixture.n_components, candidates.model, candidates.penalty, n_outlying)
    return Record(candidates.log_likelihood, candidates.uncertainty, *counts)


class Scorer(NamedTuple):
    """Turns records into scores, in their own array library and precision.

    Attributes:
        n_rows: The sum of the row weights.
        copies: As in ``Limits``.
    """

    criterion: Criterion
    family: Family
    n_columns: int
    n_rows: Any
    copies: Any

    def _score(self, records: Record, likelihood: Any, n_rows: Any, n_outlying: Any = 0) -> Any:
        k = records.n_components
        n_parameters = self.family.n_parameters(records.model, k - n_outlying, self.n_columns)
        counts = (n_rows, k, n_parameters + n_outlying * (self.n_columns + 1))
        floats = (count.astype(likelihood.dtype) for count in counts)
        return self.criterion(Summary(likelihood, records.uncertainty, *floats))

    def cost(self, records: Record) -> Any:
        """What the search minimises. Neither a grid nor wholesale copies of rows are evidence.

        An outlier has no covariance to pay for, so it does not favour the simpler models.
        """
        n_rows = self.n_rows / (self.copies / tuning.CHANCE_COPIES).clip(1)
        likelihood = records.log_likelihood - records.penalty
        return self._score(records, likelihood, n_rows, records.n_outlying)

    def reported(self, records: Record, winner: Record) -> Any:
        """The plain criterion, unless that would put one of the records ahead of the winner.

        Then each gets the winner's, plus the margin by which it lost.
        """
        plain, best = (
            self._score(one, one.log_likelihood, self.n_rows) for one in (records, winner)
        )
        is_other = (records.n_components != winner.n_components) | (records.model != winner.model)
        misleads = ((plain < best) & is_other & (records.n_components > 0)).any()
        by_margins = best + (self.cost(records) - self.cost(winner))
        return namespace(plain).where(misleads, by_margins, plain)


def extrapolate(state: EMState) -> Array:
    """Fit ``L = a ln t + b`` to the last round by least squares, and read it off at the horizon."""
    last = jnp.maximum(state.n_steps, ROUND).astype(state.curve.dtype)[:, None]
    log_steps = jnp.log1p(jnp.arange(1 - ROUND, 1, dtype=last.dtype)[None] / last)
    middle = jnp.mean(log_steps, axis=-1, keepdims=True)
    rises = state.curve - state.curve[:, -1:]
    slope = jnp.sum((log_steps - middle) * rises, -1) / jnp.sum((log_steps - middle) ** 2, -1)
    return state.log_likelihood + (
        jnp.mean(rises, -1) + slope * (jnp.log(tuning.HORIZON) - middle[:, 0])
    )
