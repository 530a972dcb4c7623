"""What a fitted mixture says about a user's rows, a chunk at a time."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxclust.core.arrays import device_dtype, first_least
from jaxclust.data import padding, precision, sources
from jaxclust.data.chunks import Chunk, Chunks
from jaxclust.data.standardizer import Standardizer
from jaxclust.mixture import distribution
from jaxclust.mixture.covariance import unobserved
from jaxclust.mixture.families.base import Family
from jaxclust.mixture.parameters import Mixture, from_users

Model = tuple[Family, Mixture]

# On up to so many rows, unused slots cost less than compiling for each k would.
_FEW_ROWS = 2**13


def _label(logits: Array) -> Array:
    return first_least(-logits)


def _density_and_uncertainty(logits: Array) -> Array:
    density = distribution.log_density(logits)
    return jnp.stack([density, density - jnp.max(logits, axis=0)])


def _of_logits(model: Model, chunk: Chunk, function: Callable) -> Array:
    return distribution.map_logits(function, *model, chunk)


def _densities(parameters: tuple[Model, Array], chunk: Chunk) -> Array:
    """In the user's units, given the logarithms of the columns' scales."""
    model, logs = parameters
    logs = logs if chunk.observed is None else jnp.where(chunk.observed, logs[None], 0)
    return _of_logits(model, chunk, distribution.log_density) - jnp.sum(logs, axis=-1)


def _totals(model: Model, chunk: Chunk) -> tuple[Array, ...]:
    """The weighted sums of log-density and uncertainty, of each column's gaps, and of one."""
    X, weights, observed, _ = chunk
    scores = _of_logits(model, chunk, _density_and_uncertainty)
    gaps = jnp.zeros_like(X[:1]) if observed is None else jnp.where(observed, 0, weights[:, None])
    return jnp.sum(scores * weights[:, None], axis=0), jnp.sum(gaps, axis=0), jnp.sum(weights)


def _coverage(model: Model, chunk: Chunk) -> unobserved.Coverage:
    X, weights, observed, _ = chunk
    responsibilities = _of_logits(model, chunk, distribution.posterior) * weights[:, None]
    observed = jnp.ones(X.shape, bool) if observed is None else observed
    return unobserved.cover(responsibilities.T[:, None], X.T, weights, observed.T)


def common_columns(mixture: Mixture) -> np.ndarray:
    """Which columns are the same in every component and tied to no other, as constant ones are."""
    used = mixture.weights > 0
    is_common = (np.ptp(mixture.means[used], axis=0) == 0) & (
        np.ptp(mixture.variances[used], axis=0) == 0
    )
    if not mixture.is_diagonal:
        couplings = mixture.covariances[:, is_common][used]
        is_common[is_common] = (np.count_nonzero(couplings, axis=2) == 1).all(0)
    return is_common


@padding.remembered
def standardised(
    weights: Any, means: Any, covariances: Any, n_slots: int, assigns: bool = False
) -> tuple[Mixture, Standardizer]:
    """A mixture for the device, padded to ``n_slots``, in the units of its heaviest component.

    Where it only ``assigns`` rows, the columns that cannot favour a component are flattened, since
    their terms could drown the others.
    """
    mixture, heaviest, k = Mixture(weights, means, covariances), np.argmax(weights), len(weights)
    standardizer = Standardizer(means[heaviest], np.sqrt(mixture.variances[heaviest])).rounded()

    def padded(part: Any) -> Any:
        slots = np.zeros((max(n_slots, k), *part.shape[1:]), device_dtype())
        slots[:k] = part
        return slots

    scale = np.where(assigns and common_columns(mixture), np.inf, standardizer.scale)
    return Mixture(*map(padded, from_users(mixture, standardizer))), standardizer._replace(
        scale=scale
    )


@dataclasses.dataclass(frozen=True)
class Predictions:
    """A mixture in the user's units and in float64, against rows with NaN in missing cells."""

    family: Family
    mixture: Mixture
    X: sources.Source
    mesh: Any = None
    rows_need_float64: bool = False

    def _needs_float64(self) -> bool:
        return self.rows_need_float64 or precision.mixture_needs_float64(*self.mixture)

    def _chunks(self, width: int = 1, assigns: bool = False) -> tuple[Model, Chunks]:
        (k, d), X = self.mixture.means.shape, self.X
        if X.shape[1] != d:
            raise ValueError(f"X has {X.shape[1]} features, but means_ has {d}.")
        n_slots = max(16 if d <= 16 else 1, 1 << (k - 1).bit_length()) if len(X) <= _FEW_ROWS else k
        mixture, standardizer = standardised(*self.mixture, n_slots, assigns)
        # A density does not depend on the model, so all of a family's share their programs.
        family = type(self.family.general)(())
        return (family, mixture), Chunks(X, standardizer, True, self.mesh, width=width)

    @precision.as_needed
    def labels(self, dtype: Any = None) -> Any:
        """Each row's most likely component."""
        model, rows = self._chunks(0, assigns=True)
        return rows.map(_of_logits, model, _label, dtype=dtype)

    @precision.as_needed
    def responsibilities(self) -> Any:
        """The probability of each component for each row."""
        model, rows = self._chunks(k := len(self.mixture.weights), assigns=True)
        found = rows.map(_of_logits, model, distribution.posterior)
        return found if found.shape[1] == k else found[:, :k].copy()

    @precision.as_needed
    def log_densities(self) -> Any:
        """The log-density of each row."""
        model, rows = self._chunks()
        return rows.map(_densities, (model, np.log(rows.standardizer.scale).astype(device_dtype())))

    @precision.as_needed
    def mean_scores(self, shares: np.ndarray) -> tuple[float, float]:
        """The weighted means of the log-density, and of ``-ln`` of the largest responsibility."""
        model, rows = self._chunks()
        ((scores, gaps, total),) = rows.sum(_totals, [model], shares)
        return (scores[0] - rows.standardizer.log_volume(total - gaps)) / total, scores[1] / total

    @precision.as_needed
    def imputed(self) -> Any:
        """A copy of the rows in which each NaN is its expected value, given the rest of its row."""
        (model, rows), X = self._chunks(), self.X
        filled = rows.map(distribution.filled, model)
        units = Standardizer(*(part.astype(filled.dtype) for part in rows.standardizer))
        if isinstance(X, jax.Array):
            return jnp.where(jnp.isnan(X), units.inverse_transform(filled), X)
        for at, piece in sources.pieces(X):
            filled[at] = np.where(np.isnan(piece), units.inverse_transform(filled[at]), piece)
        return filled

    @precision.as_needed
    def note_on_unobserved(self, shares: np.ndarray, names: Any = None) -> str | None:
        """A sentence that names the columns which a component's rows hardly ever have."""
        if not sources.has_gaps(self.X):
            return None
        model, rows = self._chunks(len(self.mixture.weights))
        (coverage,) = rows.sum(_coverage, [model], shares)
        if not len(places := np.argwhere(coverage.is_unobserved[0])):
            return None
        names = range(self.X.shape[1]) if names is None else names
        listed = ", ".join(f"column {names[j]!r} in component {k}" for k, j in places[:5])
        return (
            f"Hardly any value was observed for {listed}{' and more' * (len(places) > 5)}. "
            "The fit and impute use the column's overall distribution there."
        )
