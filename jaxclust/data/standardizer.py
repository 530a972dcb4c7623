"""The origin and the units in which methods see a table, where float32 is at its best.

Estimators standardise on the host in float64, and the pure functions inside their programs.
"""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxclust.core.arrays import device_dtype, lead, namespace, ratio
from jaxclust.core.sampling import evenly_spread_rows

# Enough for an origin among the bulk of the rows, and few enough to compare all pairs.
_MEDIAN_ROWS = 63
# In median distances from the origin. A cell counts as at most so far out, so that one gross
# outlier cannot shrink all the other rows to nothing.
_OUTLYING = 1000
# Columns keep their relative sizes down to a ratio that float32 can square.
_LEAST_UNIT = 2.0**-24


def median(X: Any, weights: Any) -> Any:
    """Each column's median among a few well-spread rows. It is always one of the column's values.

    The weights are None, one for each row, or one for each cell.
    """
    xp = namespace(X, weights)
    if weights is None:
        some = X[:: -(-len(X) // _MEDIAN_ROWS)]
    elif weights.ndim == 1:
        some = X[evenly_spread_rows(weights, _MEDIAN_ROWS)]
    elif xp is np:
        return np.concatenate(list(map(median, X.T[..., None], weights.T)))
    else:
        return jax.vmap(median, 1)(X[..., None], weights)[:, 0]
    if xp is np:
        return np.sort(some, axis=0)[len(some) // 2]
    # Counting the smaller values is several times faster than XLA's sort.
    n_below = xp.sum(some[:, None] < some[None], axis=0, dtype=np.int32)
    return xp.max(xp.where(n_below <= len(some) // 2, some, -np.inf), axis=0)


def centre_and_spread(X: Any, weights: Any, observed: Any = None) -> tuple[Any, Any]:
    """Each column's median, and its mean distance from that, which is 0 if it is constant."""
    xp = namespace(X, weights, observed)
    amounts = (xp.ones_like(X[:, 0]) if weights is None else weights / xp.max(weights))[:, None]
    if observed is not None:
        X, amounts = xp.where(observed, X, 0), xp.where(observed, amounts, 0)
        weights = amounts
    origin = median(X, weights)
    distances = xp.abs(xp.where(amounts > 0, X - origin[None], 0))
    usual = median(distances, weights)
    distances = xp.minimum(distances, xp.where(usual > 0, _OUTLYING * usual, np.inf)[None])
    return origin, ratio(xp.sum(amounts * distances, axis=0), xp.sum(amounts, axis=0))


class Standardizer(NamedTuple):
    """A user's row is ``x * scale + origin``. Both have an entry for each column."""

    origin: Any
    scale: Any

    @classmethod
    def of(cls, origin: Any, spread: Any, one_scale: bool) -> "Standardizer":
        """Each column has its spread as its unit, or with ``one_scale`` all have the mean one."""
        xp = namespace(spread)
        common = xp.where(xp.max(spread) > 0, xp.mean(spread), 1)
        return cls(origin, xp.where((spread > 0) & (not one_scale), spread, common))

    @classmethod
    def identity(cls, n_columns: int, dtype: Any = np.float64) -> "Standardizer":
        """For rows that have to stay as they are."""
        return cls(np.zeros(n_columns, dtype), np.ones(n_columns, dtype))

    @classmethod
    def by_deviation(cls, X: Any, weights: Any) -> "Standardizer":
        """With standard deviations as units, for a method whose distances are defined by them.

        A constant column's is infinite, which takes it out of every distance, for new rows too.
        """
        xp, shares = namespace(X, weights), weights / weights.sum()
        origin = median(X, shares)
        centred = xp.where(shares[:, None] > 0, X - origin[None], 0)
        largest = xp.max(xp.abs(centred), axis=0)
        reduced = ratio(centred, largest[None])
        deviations = reduced - xp.sum(shares[:, None] * reduced, axis=0, keepdims=True)
        scale = largest * xp.sqrt(xp.sum(shares[:, None] * deviations**2, axis=0))
        return cls(origin, xp.where(scale == 0, np.inf, scale))

    def rounded(self) -> "Standardizer":
        """With powers of two as units and an origin on a coarse grid, so that ties stay exact."""
        scale = np.ldexp(np.ones_like(self.origin), np.frexp(self.scale)[1])
        return Standardizer(np.round(self.origin / scale * 16) * (scale / 16), scale)

    @property
    def units(self) -> Any:
        """Each column's unit, relative to the largest."""
        return (self.scale / self.scale.max()).clip(_LEAST_UNIT)

    def log_volume(self, observed_shares: Any) -> Any:
        """What a mean log-density loses on the way back to the user's units."""
        logs = namespace(self.scale).log(self.scale)
        return (observed_shares * lead(logs, observed_shares)).sum(axis=-1)

    def transform(self, X: Any) -> Any:
        """Points ``[..., d]`` in the standardised units."""
        return (X - lead(self.origin, X)) / lead(self.scale, X)

    def inverse_transform(self, X: Any) -> Any:
        """Points ``[..., d]`` in the user's units."""
        scale = namespace(self.scale).where(self.scale == np.inf, 0, self.scale)
        return X * lead(scale, X) + lead(self.origin, X)

    def packed(self) -> np.ndarray:
        """For ``padding.transform``: the origin as the sum of two floats, and the inverse scale."""
        coarse = self.origin.astype(device_dtype())
        return np.array([coarse, self.origin - coarse, 1 / self.scale], coarse.dtype)
