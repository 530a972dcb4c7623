"""What every fitted mixture estimator can do."""

import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from sklearn.base import DensityMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from jaxclust.core import inputs, memory
from jaxclust.core.arrays import first_least
from jaxclust.estimators.base import TableEstimator
from jaxclust.estimators.rows import frames, precision, sources, tables
from jaxclust.estimators.rows.chunks import Pass
from jaxclust.estimators.rows.frames import Frame
from jaxclust.gakrem import criteria
from jaxclust.mixture import distribution, models, unobserved
from jaxclust.mixture.parameters import Mixture

_FEW_ROWS = 2**13


def _label(logits: Array) -> Array:
    return first_least(-logits)


def _density_and_uncertainty(logits: Array) -> Array:
    density = distribution.log_density(logits)
    return jnp.stack([density, density - jnp.max(logits, axis=0)])


def _of_logits(mixture: Mixture, X: Array, _: None, observed: Any, function: Callable) -> Array:
    return distribution.map_logits(function, mixture, X, observed)


def _less_volume(scores: Array, logs: Array, observed: Array | None) -> Array:
    """Log-densities, less what the frame's scale adds to them."""
    if observed is None:
        return scores - jnp.sum(logs)
    return scores - jnp.sum(jnp.where(observed, logs[None], 0), axis=1)


def _densities(parameters: tuple[Mixture, Array], X: Array, _: None, observed: Any) -> Array:
    scores = distribution.map_logits(distribution.log_density, parameters[0], X, observed)
    return _less_volume(scores, parameters[1], observed)


def _totals(mixture: Mixture, X: Array, weights: Array, observed: Any) -> tuple[Array, ...]:
    """The weighted sums of log-density and uncertainty, of each column's gaps, and of one."""
    scores = distribution.map_logits(_density_and_uncertainty, mixture, X, observed)
    gaps = jnp.zeros_like(X[:1]) if observed is None else jnp.where(observed, 0, weights[:, None])
    return jnp.sum(scores * weights[:, None], axis=0), jnp.sum(gaps, axis=0), jnp.sum(weights)


def _fills(mixture: Mixture, X: Array, _: None, observed: Any) -> Array:
    return X if observed is None else distribution.filled(mixture, X, observed)


def _coverage(mixture: Mixture, X: Array, weights: Array, observed: Any) -> unobserved.Coverage:
    shares = distribution.map_logits(distribution.posterior, mixture, X, observed)
    observed = jnp.ones(X.shape, bool) if observed is None else observed
    return unobserved.cover((shares * weights[:, None]).T[:, None], X.T, weights, observed.T)


def common_columns(mixture: Mixture) -> np.ndarray:
    """Which columns are the same in every component and tied to no other, as constant ones are."""
    used = mixture.weights > 0
    means, covariances = mixture.means[used], mixture.covariances[used]
    variances = covariances if mixture.is_diagonal else np.diagonal(covariances, 0, 1, 2)
    is_common = (np.ptp(means, axis=0) == 0) & (np.ptp(variances, axis=0) == 0)
    if not mixture.is_diagonal:
        is_common[is_common] = (np.count_nonzero(covariances[:, is_common], axis=2) == 1).all(0)
    return is_common


@frames.remembered
def in_own_frame(
    weights: Any, means: Any, covariances: Any, n_slots: int, assigns: bool = False
) -> tuple[Mixture, Frame]:
    """A mixture for the device, padded to ``n_slots``, and the frame that it assumes.

    A frame that only ``assigns`` rows flattens the columns that cannot favour a component, since
    their terms could drown the others.
    """
    heaviest, k = np.argmax(weights), len(weights)
    own = covariances[heaviest]
    frame = Frame.near(means[heaviest], np.sqrt(np.diag(own) if own.ndim == 2 else own))

    def padded(part: np.ndarray) -> Any:
        slots = np.zeros((max(n_slots, k), *part.shape[1:]), frames.device_dtype())
        slots[:k] = part
        return slots

    parts = Mixture(weights, means, covariances)
    scale = np.where(common_columns(parts), np.inf, frame.scale) if assigns else frame.scale
    return Mixture(*map(padded, frame.from_users(parts))), Frame(frame.origin, scale)


class MixtureEstimator(DensityMixin, TableEstimator):
    """Predictions, scores and samples from the fitted attributes, which a subclass sets.

    NaN is a missing cell: a row is judged by the cells that it has.
    """

    weights_: np.ndarray
    means_: np.ndarray
    covariances_: np.ndarray
    covariance_type_: str
    labels_: np.ndarray
    random_state: Any
    _needed = ("weights_", "means_", "covariances_", "covariance_type_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "means_")

    def _covariances(self) -> np.ndarray:
        """Variances ``[k, d]`` if the model is axis-aligned, and else matrices ``[k, d, d]``."""
        if models.axis_aligned([self.covariance_type_]):
            return np.diagonal(self.covariances_, axis1=1, axis2=2)
        return self.covariances_

    def _n_parameters(self) -> int:
        return models.n_parameters(models.MODELS[self.covariance_type_], *self.means_.shape)

    @property
    def mixture_(self) -> Mixture:
        """The fitted parameters, as the functions of ``jaxclust.mixture`` take them."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        parts = (self.weights_, self.means_, self._covariances())
        return Mixture._make(np.asarray(part, np.float64) for part in parts)

    def _needs_float64(self) -> bool:
        return super()._needs_float64() or (
            self.__sklearn_is_fitted__() and precision.mixture_needs_float64(*self.mixture_)
        )

    def _standardised(self) -> tuple[Mixture, Frame]:
        """The mixture for the device, and the frame that it assumes."""
        return in_own_frame(*self.mixture_, 0)

    def _pass(self, X: sources.Rows, width: int = 1, assigns: bool = False) -> tuple[Mixture, Pass]:
        parts = self.mixture_
        k, d = parts.means.shape
        if X.shape[1] != d:
            raise ValueError(f"X has {X.shape[1]} features, but means_ has {d}.")
        # Unused slots let mixtures of different sizes share a compiled program.
        n_slots = max(16 if d <= 16 else 1, 1 << (k - 1).bit_length()) if len(X) <= _FEW_ROWS else k
        mixture, frame = in_own_frame(*parts, n_slots, assigns)
        return mixture, Pass(X, frame, True, self._mesh_for(X), width=width)

    def _validated(self, X: Any) -> sources.Rows:
        return sources.validate(self, X, reset=False)

    @precision.as_needed
    def _labels(self, X: sources.Rows, dtype: Any = None) -> Any:
        mixture, rows = self._pass(X, 0, assigns=True)
        return rows.map(_of_logits, mixture, _label, dtype=dtype)

    @precision.as_needed
    def _warn_of_unobserved(self, X: sources.Rows, weights: np.ndarray) -> None:
        if not any(sources.check_values(piece, at.start, True) for at, piece in sources.pieces(X)):
            return
        mixture, rows = self._pass(X, len(self.weights_))
        (coverage,) = rows.sum(_coverage, [mixture], weights / weights.max())
        if len(places := np.argwhere(coverage.is_unobserved[0])):
            names = getattr(self, "feature_names_in_", range(X.shape[1]))
            listed = ", ".join(f"column {names[j]!r} in component {k}" for k, j in places[:5])
            warnings.warn(
                f"Hardly any value was observed for {listed}{' and more' * (len(places) > 5)}. "
                "The fit and impute use the column's overall distribution there.",
                stacklevel=4,
            )

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        """Fit, and return each row's most likely component."""
        return self.fit(X, y, sample_weight=sample_weight).predict(X)

    def predict(self, X: Any) -> np.ndarray:
        """Each row's most likely component."""
        return self._labels(self._validated(X))

    @precision.as_needed
    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each component for each row, ``[rows, k]``."""
        X = self._validated(X)
        mixture, rows = self._pass(X, len(self.weights_), assigns=True)
        shares, k = rows.map(_of_logits, mixture, distribution.posterior), len(self.weights_)
        return shares if shares.shape[1] == k else shares[:, :k].copy()

    @precision.as_needed
    def score_samples(self, X: Any) -> np.ndarray:
        """The log-density of each row."""
        mixture, rows = self._pass(self._validated(X))
        return rows.map(_densities, (mixture, np.log(rows.frame.scale).astype(mixture.means.dtype)))

    @precision.as_needed
    def _summary(self, X: Any, sample_weight: Any) -> criteria.Summary:
        X = self._validated(X)
        weights = sources.validate_weights(sample_weight, len(X))
        mixture, rows = self._pass(X)
        shares = weights if sample_weight is None else weights / weights.max()
        ((scores, gaps, total),) = rows.sum(_totals, [mixture], shares)
        likelihood = (scores[0] - (total - gaps) @ np.log(rows.frame.scale)) / total
        sizes = (weights.sum(), len(self.weights_), self._n_parameters())
        return criteria.Summary(*map(np.float64, (likelihood, scores[1] / total, *sizes)))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The weighted mean log-density of the rows."""
        return float(self._summary(X, sample_weight).log_likelihood)

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """The Bayesian information criterion on ``X``. Lower is better."""
        return float(criteria.bic(self._summary(X, sample_weight)))

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """Akaike's information criterion on ``X``. Lower is better."""
        return float(criteria.aic(self._summary(X, sample_weight)))

    def icl(self, X: Any, sample_weight: Any = None) -> float:
        """The integrated completed likelihood on ``X``, on BIC's scale. Lower is better."""
        return float(criteria.icl(self._summary(X, sample_weight)))

    @precision.as_needed
    def impute(self, X: Any) -> np.ndarray:
        """A copy of ``X`` in which each NaN is its expected value, given the rest of its row."""
        X = self._validated(X)
        mixture, rows = self._pass(X)
        filled = rows.map(_fills, mixture)
        origin, scale = (part[None].astype(filled.dtype) for part in rows.frame)
        if isinstance(X, jax.Array):
            return jnp.where(jnp.isnan(X), filled * scale + origin, X)  # type: ignore[return-value]
        for at, piece in sources.pieces(X):
            filled[at] = np.where(np.isnan(piece), filled[at] * scale + origin, piece)
        return filled

    @precision.as_needed
    def sample(self, n_samples: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Draw rows from the mixture, and return them with their components."""
        mixture, frame = self._standardised()
        n_samples = inputs.check_count("n_samples", n_samples)
        n_bytes = 24 * n_samples * (len(frame.scale) + 1)
        memory.check(n_bytes, f"{n_samples:,} rows", "Draw fewer at a time.")
        key = tables.make_key(self.random_state)
        rows, labels = distribution.sample_with_labels(key, mixture, n_samples)
        return np.asarray(rows) * frame.scale + frame.origin, np.asarray(labels, np.int64)
