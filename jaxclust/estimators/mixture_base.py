"""What every fitted mixture estimator can do."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from jaxclust.core import inputs
from jaxclust.core.arrays import first_least
from jaxclust.core.programs import compiled
from jaxclust.estimators import tables
from jaxclust.gakrem import criteria
from jaxclust.mixture import distribution, models
from jaxclust.mixture.parameters import Mixture

_MANY_ROWS = 2**16


def _label(logits: Array) -> Array:
    return first_least(-logits)


def _density_and_uncertainty(logits: Array) -> Array:
    density = distribution.log_density(logits)
    return jnp.stack([density, density - jnp.max(logits, axis=0)])


@compiled("function", "has_gaps")
def _map_logits(
    function: Callable[[Array], Array], mixture: Mixture, X: Array, has_gaps: bool
) -> Array:
    return distribution.map_logits(function, mixture, X, ~jnp.isnan(X) if has_gaps else None)


class MixtureEstimator(DensityMixin, BaseEstimator):
    """Predictions, scores and samples from the fitted attributes, which a subclass sets.

    NaN is a missing cell: a row is judged by the cells that it has.
    """

    weights_: np.ndarray
    means_: np.ndarray
    covariances_: np.ndarray
    covariance_type_: str
    labels_: np.ndarray
    random_state: Any

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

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
        check_is_fitted(self)
        return Mixture._make([self.weights_, self.means_, self._covariances()])

    def _standardised(self, n_slots: int = 0) -> tuple[Mixture, np.ndarray, np.ndarray]:
        """The mixture for the device, and the origin and scale that it assumes."""
        heaviest, covariances = np.argmax(self.weights_), self._covariances()
        variances = (
            np.diag(covariances[heaviest]) if covariances.ndim == 3 else covariances[heaviest]
        )
        origin, scale = tables.round_frame(self.means_[heaviest], np.sqrt(variances))
        covariances = covariances / (np.outer(scale, scale) if covariances.ndim == 3 else scale**2)
        k = len(self.weights_)

        def padded(part: np.ndarray) -> Any:
            slots = np.zeros((max(n_slots, k), *part.shape[1:]), tables.device_dtype())
            slots[:k] = part
            return slots

        parts = (self.weights_, (self.means_ - origin) / scale, covariances)
        return Mixture(*map(padded, parts)), origin, scale

    def _map_rows(
        self, function: Callable[[Array], Array], X: np.ndarray, n_slots: int = 0
    ) -> np.ndarray:
        k, d = self.means_.shape
        if len(X) <= _MANY_ROWS:
            # Unused slots let mixtures of different sizes share a compiled program.
            n_slots = max(n_slots, 16 if d <= 16 else 2, 1 << (k - 1).bit_length())
        mixture, origin, scale = self._standardised(n_slots if len(X) <= _MANY_ROWS else k)
        mixture = jax.device_put(mixture)

        def of_chunk(rows: np.ndarray) -> Array:
            return _map_logits(function, mixture, rows, tables.has_gaps(rows))

        return tables.map_chunks(of_chunk, X, origin, scale)

    def _validated(self, X: Any) -> np.ndarray:
        return tables.validate(self, X, reset=False, allow_gaps=True)

    def _log_volumes(self, X: np.ndarray) -> np.ndarray | float:
        """What each row's log-density loses on the way back to the user's units."""
        logs = np.log(self._standardised()[2])
        return np.sum(np.where(np.isnan(X), 0, logs), axis=1) if tables.has_gaps(X) else logs.sum()

    def _labels(self, X: np.ndarray, n_slots: int = 0) -> np.ndarray:
        return self._map_rows(_label, X, n_slots)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        """Fit, and return each row's most likely component."""
        return self.fit(X, y, sample_weight=sample_weight).predict(X)

    def predict(self, X: Any) -> np.ndarray:
        """Each row's most likely component."""
        return self._labels(self._validated(X))

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each component for each row, ``[rows, k]``."""
        probabilities = self._map_rows(distribution.posterior, self._validated(X))
        return np.ascontiguousarray(probabilities[:, : len(self.weights_)])

    def score_samples(self, X: Any) -> np.ndarray:
        """The log-density of each row."""
        X = self._validated(X)
        return self._map_rows(distribution.log_density, X) - self._log_volumes(X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The weighted mean log-density of the rows."""
        densities = self.score_samples(X)
        weights = tables.validate_weights(sample_weight, len(densities))
        return float(np.average(densities[weights > 0], weights=weights[weights > 0]))

    def impute(self, X: Any) -> np.ndarray:
        """A copy of ``X`` in which each NaN is its expected value, given the rest of its row."""
        X = self._validated(X).astype(np.float64)
        gaps = np.isnan(X)
        if len(gappy := np.flatnonzero(gaps.any(axis=1))):
            mixture, origin, scale = self._standardised()
            filled = tables.map_chunks(
                lambda rows: distribution.filled(mixture, rows, ~np.isnan(rows)),
                X[gappy],
                origin,
                scale,
            )
            X[gaps] = (filled * scale + origin)[gaps[gappy]]
        return X

    def _criterion(self, criterion: criteria.Criterion, X: Any, sample_weight: Any) -> float:
        X = self._validated(X)
        weights = tables.validate_weights(sample_weight, len(X))
        X, weights = tables.drop_weightless(weights, X, weights)
        scores = self._map_rows(_density_and_uncertainty, X)
        scores[:, 0] -= self._log_volumes(X)
        sizes = (weights.sum(), len(self.weights_), self._n_parameters())
        fields = (*np.average(scores, 0, weights), *sizes)
        return float(criterion(criteria.Summary(*map(np.float64, fields))))

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """The Bayesian information criterion on ``X``. Lower is better."""
        return self._criterion(criteria.bic, X, sample_weight)

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """Akaike's information criterion on ``X``. Lower is better."""
        return self._criterion(criteria.aic, X, sample_weight)

    def icl(self, X: Any, sample_weight: Any = None) -> float:
        """The integrated completed likelihood on ``X``, on BIC's scale. Lower is better."""
        return self._criterion(criteria.icl, X, sample_weight)

    def sample(self, n_samples: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Draw rows from the mixture, and return them with their components."""
        check_is_fitted(self)
        n_samples = inputs.check_count("n_samples", n_samples)
        mixture, origin, scale = self._standardised()
        key = tables.make_key(self.random_state)
        rows, labels = distribution.sample_with_labels(key, mixture, n_samples)
        return np.asarray(rows) * scale + origin, np.asarray(labels, np.int64)
