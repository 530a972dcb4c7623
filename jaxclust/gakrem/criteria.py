"""Criteria that trade a mixture's fit against its size. Lower is better.

A criterion is any function of a ``Summary`` that works element by element on JAX and NumPy arrays.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from jaxclust.core import inputs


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
