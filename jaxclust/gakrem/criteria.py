"""Criteria that trade a mixture's fit against its size. Lower is better.

A criterion is any function of a ``Summary`` that works element by element on JAX and NumPy arrays.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxclust.core import inputs

_N_PROBES = 4096


class Summary(NamedTuple):
    """What a criterion knows about a batch of fits. Every field is an array of floats.

    Attributes:
        log_likelihood: The weighted mean over the rows. During a search it is that of the
            standardised data, which differs from the user's by a constant.
        uncertainty: The weighted mean of ``-ln`` of each row's largest responsibility.
        n_rows: The sum of the row weights.
        n_components: The number of components.
        n_parameters: The number of free parameters.
    """

    log_likelihood: Any
    uncertainty: Any
    n_rows: Any
    n_components: Any
    n_parameters: Any


Criterion = Callable[[Summary], Any]


def _log(array: Any) -> Any:
    # In the array's own library, so that scores on the host stay float64.
    return array.__array_namespace__().log(array)


def bic(fit: Summary) -> Any:
    """``p ln n - 2 n L``: the Bayesian information criterion (Schwarz, 1978)."""
    return fit.n_parameters * _log(fit.n_rows) - 2 * fit.n_rows * fit.log_likelihood


def icl(fit: Summary) -> Any:
    """BIC plus a charge for overlap (Biernacki, Celeux and Govaert, 2000), with hard labels."""
    return bic(fit) + 2 * fit.n_rows * fit.uncertainty


def aic(fit: Summary) -> Any:
    """``2 p - 2 n L``: Akaike's information criterion."""
    return 2 * fit.n_parameters - 2 * fit.n_rows * fit.log_likelihood


def log_k(fit: Summary) -> Any:
    """``ln k - L``: the negative of Nguyen and Cios's fitness."""
    return _log(fit.n_components) - fit.log_likelihood


CRITERIA: dict[str, Criterion] = {"bic": bic, "icl": icl, "aic": aic, "log_k": log_k}


def resolve(criterion: str | Criterion) -> Criterion:
    """The function that a name stands for, or the function that was given."""
    return inputs.named_function("criterion", criterion, CRITERIA)


def probe_scores(criterion: Criterion) -> np.ndarray:
    """A function's scores for fixed, made-up fits. Unlike its code, they show all that it reads.

    Checkpoints hold these scores, so the fits must never change.
    """
    # NumPy promises that a RandomState's stream stays as it is.
    shuffled = np.random.RandomState(0).permutation

    def spread(low: float, high: float) -> np.ndarray:
        return shuffled(np.geomspace(low, high, _N_PROBES))

    fits = Summary(
        log_likelihood=spread(1e-3, 1e3) * np.resize([-1, 1], _N_PROBES),
        uncertainty=spread(1e-6, 10),
        n_rows=spread(2, 1e9),
        n_components=spread(1, 4096).round(),
        n_parameters=spread(1, 1e6).round(),
    )
    # As in a search, these are JAX's arrays, so a look-up past a table's end is no error.
    with jax.enable_x64(True), jax.numpy_dtype_promotion("standard"):
        return np.asarray(criterion(jax.device_put(fits)), np.float64)
