"""What every fitted mixture estimator can do."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.utils.validation import check_is_fitted

from jaxclust.core import inputs
from jaxclust.core.arrays import first_least
from jaxclust.estimators import tables
from jaxclust.gakrem import criteria
from jaxclust.mixture import distribution, models
from jaxclust.mixture.parameters import Mixture

_CHUNK_ROWS = 2**16


def _label(logits: Array) -> Array:
    return first_least(-logits)


def _density_and_uncertainty(logits: Array) -> Array:
    density = distribution.log_density(logits)
    return jnp.stack([density, density - jnp.max(logits, axis=0)])


@functools.partial(jax.jit, static_argnums=0)
def _map_logits(function: Callable[[Array], Array], mixture: Mixture, X: Array) -> Array:
    return distribution.map_logits(function, mixture, X)


class MixtureEstimator(DensityMixin, BaseEstimator):
    """Predictions, scores and samples from the fitted attributes, which a subclass sets."""

    weights_: np.ndarray
    means_: np.ndarray
    covariances_: np.ndarray
    covariance_type_: str
    labels_: np.ndarray
    random_state: Any

    def _standardised(self, n_slots: int = 0) -> tuple[Mixture, np.ndarray, np.ndarray]:
        """The mixture for the device, and the origin and scale that it assumes."""
        heaviest = np.argmax(self.weights_)
        variances = np.diagonal(self.covariances_, axis1=1, axis2=2)
        origin, scale = self.means_[heaviest], np.sqrt(variances[heaviest])
        if models.axis_aligned([self.covariance_type_]):
            covariances = variances / scale**2
        else:
            covariances = self.covariances_ / np.outer(scale, scale)
        # Unused slots let mixtures of different sizes share a compiled program.
        k, d = self.means_.shape
        n_slots = max(n_slots, 16 if d <= 16 else 2, 1 << (k - 1).bit_length())

        def padded(part: np.ndarray) -> Any:
            slots = np.zeros((n_slots, *part.shape[1:]), tables.device_dtype())
            slots[:k] = part
            return slots

        parts = (self.weights_, (self.means_ - origin) / scale, covariances)
        return Mixture(*map(padded, parts)), origin, scale

    def _map_rows(
        self, function: Callable[[Array], Array], X: np.ndarray, n_slots: int = 0
    ) -> np.ndarray:
        mixture, origin, scale = self._standardised(n_slots)
        chunks = [X[start : start + _CHUNK_ROWS] for start in range(0, len(X), _CHUNK_ROWS)]
        results = [_map_logits(function, mixture, tables.pad(c, origin, scale)) for c in chunks]
        return np.concatenate(
            [np.asarray(r)[: len(c)] for r, c in zip(results, chunks, strict=True)]
        )

    def _labels(self, X: np.ndarray, n_slots: int = 0) -> np.ndarray:
        return self._map_rows(_label, X, n_slots).astype(np.int64)

    def _validated(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return tables.validate(self, X, reset=False)

    def _log_volume(self) -> float:
        return float(np.sum(np.log(self._standardised()[2])))

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        """Fit, and return each row's most likely component."""
        return self.fit(X, y, sample_weight=sample_weight).labels_

    def predict(self, X: Any) -> np.ndarray:
        """Each row's most likely component."""
        return self._labels(self._validated(X))

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each component for each row, ``[rows, k]``."""
        probabilities = self._map_rows(distribution.posterior, self._validated(X))
        return probabilities[:, : len(self.weights_)].astype(np.float64)

    def score_samples(self, X: Any) -> np.ndarray:
        """The log-density of each row."""
        densities = self._map_rows(distribution.log_density, self._validated(X))
        return densities.astype(np.float64) - self._log_volume()

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The weighted mean log-density of the rows."""
        densities = self.score_samples(X)
        return float(
            np.average(densities, weights=tables.validate_weights(sample_weight, len(densities)))
        )

    def _criterion(self, criterion: criteria.Criterion, X: Any, sample_weight: Any) -> float:
        X = self._validated(X)
        weights = tables.validate_weights(sample_weight, len(X))
        density, uncertainty = np.average(self._map_rows(_density_and_uncertainty, X), 0, weights)
        k, d = self.means_.shape
        n_parameters = models.n_parameters(models.MODELS[self.covariance_type_], k, d)
        fields = (density - self._log_volume(), uncertainty, weights.sum(), k, n_parameters)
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
