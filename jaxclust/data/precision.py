"""Float64 for the tables and models that float32 cannot resolve, whatever their origin.

Centring removes one offset. Bursts of a second that lie years apart have several.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import jax
import numpy as np

from jaxclust.core import devices
from jaxclust.core.arrays import device_dtype
from jaxclust.data import limits, padding, sources

F = TypeVar("F", bound=Callable)

# Float32 has 256 values in a spread that is this share of its distance from the origin.
_FINEST_SPREAD = 2.0**-15
# Float32 keeps two digits of a conditional variance that is this share of the whole one.
_FINEST_PIVOT = 1e-5
_SAMPLE_ROWS = 128
# So many distinct values of a sample lie that close together only in a tight cluster.
_RUN = 8
# In interquartile ranges from the median. A cluster beyond that is looked for among many more rows.
_FAR, _MANY_ROWS = 2**7, 2**13


def _has_tight_run(ordered: np.ndarray, spread: np.ndarray) -> bool:
    """Whether distinct values crowd together. Each column is a centred, sorted row here."""
    gaps = np.diff(ordered)
    finest = _FINEST_SPREAD * np.maximum(np.abs(ordered[:, 1:]), spread[:, None])
    for column in np.flatnonzero(np.sum((gaps > 0) & (gaps < finest), axis=1) >= _RUN - 1):
        values = np.unique(ordered[column])
        first, last = values[: 1 - _RUN], values[_RUN - 1 :]
        if np.any(last - first < _FINEST_SPREAD * np.maximum(np.abs(first), spread[column])):
            return True
    return False


def _is_nearly_flat(values: np.ndarray, spread: np.ndarray) -> bool:
    """Whether a column is nearly linear in the others, as a rounded price is in a quantity."""
    values = values[~np.isnan(values).any(axis=1)]
    if not 1 < values.shape[1] <= len(values) // 2:
        return False
    design = np.c_[np.ones(len(values)), values / np.where(spread > 0, spread, 1)]
    # Scaling rows keeps every linear relation, and stops an outlier from faking one.
    design /= np.abs(design).max(axis=1, keepdims=True)
    pivots, squares = np.diagonal(np.linalg.qr(design, "r")) ** 2, np.sum(design**2, axis=0)
    is_exact = pivots <= limits.EXACT_RESIDUAL**2 * squares
    return bool(np.any((pivots < _FINEST_PIVOT * squares) & ~is_exact))


def rows_need_float64(X: sources.Source, weights: np.ndarray, has_correlations: bool) -> bool:
    """Whether a sample of the rows, or those far out, hold a cluster too tight for float32.

    For a model that ``has_correlations``, the table may be too flat as well.
    """
    if device_dtype() == np.float64:
        return False
    # Only a few rows of a table on a device visit the host.
    most = _SAMPLE_ROWS if isinstance(X, jax.Array) else _MANY_ROWS
    rows = np.arange(0, len(X), -(-len(X) // most))
    if not weights[rows].all():
        rows = np.flatnonzero(weights)
        rows = rows[:: -(-len(rows) // most)]
    many = X if isinstance(X, np.ndarray) and len(rows) == len(X) else sources.take(X, rows)
    many = np.asarray(devices.to_host(many))
    some = many[:: -(-len(many) // _SAMPLE_ROWS)]
    # NaN is sorted last.
    ordered, counts = np.sort(np.array(some.T, np.float64, order="C")), np.sum(some == some, axis=0)
    low, origin, high = ordered[np.arange(X.shape[1]), counts * np.c_[1:4] // 4]
    spread = high - low
    if _has_tight_run(ordered - origin[:, None], spread):
        return True
    if has_correlations and _is_nearly_flat(
        many[:: -(-len(many) // (4 * _SAMPLE_ROWS))] - origin, spread
    ):
        return True
    reach = np.where(spread > 0, _FAR * spread, np.inf)
    # The extremes of all columns at once are many times quicker than a look at each cell.
    if (origin - reach).max() <= many.min() <= many.max() <= (origin + reach).min():
        return False
    far = many[(np.abs(many - origin) > reach).any(axis=1)] - origin
    return _has_tight_run(np.sort(far.T), spread)


@padding.remembered
def mixture_needs_float64(weights: Any, means: Any, covariances: Any) -> bool:
    """Whether a component is too tight for its distance from the heaviest, or too flat."""
    used = weights > 0
    distances, covariances = np.abs(means[used] - means[np.argmax(weights)]), covariances[used]
    variances = pivots = covariances
    if covariances.ndim == 3:
        variances = np.diagonal(covariances, axis1=1, axis2=2)
        try:
            pivots = np.diagonal(np.linalg.cholesky(covariances), axis1=1, axis2=2) ** 2
        except np.linalg.LinAlgError:
            # A singular matrix has no digits to save, and float32 gives it the gentler floor.
            pivots = variances
    least = np.maximum((_FINEST_SPREAD * distances) ** 2, _FINEST_PIVOT * variances)
    return bool(np.any(pivots < least))


@contextlib.contextmanager
def float64(is_needed: bool) -> Iterator[None]:
    """Compute in float64 within this block, if it is needed. No global setting changes."""
    with contextlib.ExitStack() as stack:
        if is_needed:
            stack.enter_context(jax.enable_x64(True))
            stack.enter_context(jax.numpy_dtype_promotion("standard"))
        yield


def as_needed(method: F) -> F:
    """Run a fitted model's method in float64 if its ``_needs_float64`` says so."""

    @functools.wraps(method)
    def run(self: Any, *arguments: Any, **options: Any) -> Any:
        if device_dtype() == np.float64 or not self._needs_float64():
            return method(self, *arguments, **options)
        with float64(True):
            result = method(self, *arguments, **options)
            # Outside this block, JAX has no use for an array of 64 bits.
            is_wide = isinstance(result, jax.Array) and result.dtype == np.float64
            return result.astype(np.float32) if is_wide else result

    return cast(F, run)
