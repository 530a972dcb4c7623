"""From EM's log-likelihoods to scores, real and foreseen."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxclust.gakrem.criteria import Summary
from jaxclust.mixture import models
from jaxclust.mixture.trial import ROUND, Trial

HORIZON = 4
"""The extrapolation looks this many times as far as a candidate has come."""


class Record(NamedTuple):
    """The numbers that a score is made of. ``model`` indexes the search's covariance types."""

    log_likelihood: Any
    uncertainty: Any
    n_components: Any
    model: Any


def record(trial: Trial, model: Array) -> Record:
    """The records of a batch of candidates."""
    return Record(trial.log_likelihood, trial.uncertainty, trial.scored.mixture.n_components, model)


def summarise(records: Record, names: Sequence[str], n_columns: int, n_rows: Any) -> Summary:
    """What a criterion needs to know, in the array library and precision of the records."""
    likelihood, uncertainty, k, model = records
    n_parameters = models.n_parameters(models.look_up(names, model), k, n_columns)
    floats = (count.astype(likelihood.dtype) for count in (n_rows, k, n_parameters))
    return Summary(likelihood, uncertainty, *floats)


def extrapolate(trial: Trial) -> Array:
    """Fit ``L = a ln t + b`` to the last round by least squares, and read it off at the horizon."""
    last = jnp.maximum(trial.n_steps, ROUND).astype(trial.curve.dtype)[:, None]
    log_steps = jnp.log1p(jnp.arange(1 - ROUND, 1, dtype=last.dtype)[None] / last)
    middle = jnp.mean(log_steps, axis=-1, keepdims=True)
    rises = trial.curve - trial.curve[:, -1:]
    slope = jnp.sum((log_steps - middle) * rises, -1) / jnp.sum((log_steps - middle) ** 2, -1)
    return trial.log_likelihood + (jnp.mean(rises, -1) + slope * (jnp.log(HORIZON) - middle[:, 0]))
