"""The mixture of some columns: with the others ignored, or with their values known."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from jaxclust.core.arrays import apply, gram
from jaxclust.mixture.covariance.cholesky import roots_of
from jaxclust.mixture.distribution import responsibilities
from jaxclust.mixture.parameters import Mixture, as_one_mixture, blank_unused


def check_columns(columns: Sequence[int], n_columns: int) -> np.ndarray:
    """Return distinct positions of columns."""
    chosen = np.asarray(columns)
    if (
        chosen.ndim != 1
        or chosen.dtype.kind not in "iu"
        or len(set(chosen.tolist()) & set(range(n_columns))) != len(chosen)
    ):
        raise ValueError(f"columns must be distinct positions below {n_columns}, not {columns!r}.")
    return chosen


def marginal(mixture: Mixture, columns: Sequence[int]) -> Mixture:
    """The mixture of these columns alone, in this order."""
    mixture = as_one_mixture(mixture)
    chosen = check_columns(columns, mixture.means.shape[1])
    covariances = mixture.covariances[:, chosen]
    if not mixture.is_diagonal:
        covariances = covariances[:, :, chosen]
    return Mixture(mixture.weights, mixture.means[:, chosen], covariances)


def condition(mixture: Mixture, columns: Sequence[int], values: Any) -> Mixture:
    """The mixture of the other columns, given that these have these values.

    Examples:
        >>> from jaxclust import mixture
        >>> joint = mixture.Mixture([1.0], [[0.0, 0.0]], [[[1.0, 0.5], [0.5, 1.0]]])
        >>> given = mixture.condition(joint, [0], [2.0])
        >>> given.means.tolist(), given.covariances.tolist()
        ([[1.0]], [[[0.75]]])
    """
    mixture = blank_unused(as_one_mixture(mixture))
    known = check_columns(columns, mixture.means.shape[1])
    others = np.setdiff1d(np.arange(mixture.means.shape[1]), known)
    values = jnp.asarray(values, mixture.means.dtype)
    if values.shape != known.shape or not len(others):
        raise ValueError("Give one value for each of the columns, and leave at least one unknown.")
    seen, rest = marginal(mixture, known.tolist()), marginal(mixture, others.tolist())
    rest = rest._replace(weights=responsibilities(seen, values[None])[0])
    if mixture.is_diagonal:
        return rest
    # The joint root's last block is a root of the answer, which no subtraction can make negative.
    joint, n = roots_of(marginal(mixture, [*known.tolist(), *others.tolist()])), len(known)
    gaps = (values[None] - seen.means)[..., None]
    surprises = solve_triangular(joint[:, :n, :n], gaps, lower=True)
    shifts = apply(joint[:, n:, :n], surprises[..., 0])
    return Mixture(rest.weights, rest.means + shifts, gram(joint[:, n:, n:].mT))
