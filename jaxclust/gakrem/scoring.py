"""From EM's log-likelihoods to scores, real and foreseen."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxclust.gakrem.criteria import Criterion, Summary
from jaxclust.mixture import models
from jaxclust.mixture.limits import Limits
from jaxclust.mixture.parameters import Mixture
from jaxclust.mixture.trial import ROUND, Trial

HORIZON = 4
"""The extrapolation looks this many times as far as a candidate has come."""
# Rounded measurements repeat about this often by chance.
_CHANCE_COPIES = 1.25
# In mean distances from the median. A row so far out takes a component under any model.
_GROSS = 30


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


def count_outlying(mixture: Mixture, limits: Limits) -> Any:
    """How many components of standardised mixtures are a row or two that lie far from the rest."""
    is_lone = (mixture.weights > 0) & (mixture.weights * limits.support < 2.5)
    return (is_lone & (abs(mixture.means) > _GROSS).any(-1)).sum(-1, dtype="i4")


def record(trial: Trial, model: Array, limits: Limits) -> Record:
    """The records of a batch of candidates."""
    mixture = trial.scored.mixture
    counts = (mixture.n_components, model, trial.penalty, count_outlying(mixture, limits))
    return Record(trial.log_likelihood, trial.uncertainty, *counts)


class Scorer(NamedTuple):
    """Turns records into scores, in their own array library and precision.

    Attributes:
        n_rows: The sum of the row weights.
        copies: As in ``Limits``.
    """

    criterion: Criterion
    names: Sequence[str]
    n_columns: int
    n_rows: Any
    copies: Any

    def _score(self, records: Record, likelihood: Any, n_rows: Any, n_outlying: Any = 0) -> Any:
        k, model = records.n_components, models.look_up(self.names, records.model)
        n_parameters = models.n_parameters(model, k - n_outlying, self.n_columns)
        counts = (n_rows, k, n_parameters + n_outlying * (self.n_columns + 1))
        floats = (count.astype(likelihood.dtype) for count in counts)
        return self.criterion(Summary(likelihood, records.uncertainty, *floats))

    def cost(self, records: Record) -> Any:
        """What the search minimises. Neither a grid nor wholesale copies of rows are evidence.

        An outlier has no covariance to pay for, so it does not favour the simpler models.
        """
        n_rows = self.n_rows / (self.copies / _CHANCE_COPIES).clip(1)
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
        return plain.__array_namespace__().where(misleads, by_margins, plain)


def extrapolate(trial: Trial) -> Array:
    """Fit ``L = a ln t + b`` to the last round by least squares, and read it off at the horizon."""
    last = jnp.maximum(trial.n_steps, ROUND).astype(trial.curve.dtype)[:, None]
    log_steps = jnp.log1p(jnp.arange(1 - ROUND, 1, dtype=last.dtype)[None] / last)
    middle = jnp.mean(log_steps, axis=-1, keepdims=True)
    rises = trial.curve - trial.curve[:, -1:]
    slope = jnp.sum((log_steps - middle) * rises, -1) / jnp.sum((log_steps - middle) ** 2, -1)
    return trial.log_likelihood + (jnp.mean(rises, -1) + slope * (jnp.log(HORIZON) - middle[:, 0]))
