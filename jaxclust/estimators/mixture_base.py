"""What every fitted mixture estimator can do."""

import warnings
from typing import Any

import numpy as np
from sklearn.base import DensityMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from jaxclust.core import inputs, memory
from jaxclust.core.backend import Backend
from jaxclust.data import precision, sources
from jaxclust.data.dataset import Dataset
from jaxclust.estimators import validation
from jaxclust.estimators.base import TableEstimator
from jaxclust.gakrem import criteria
from jaxclust.mixture import distribution, families, predictions
from jaxclust.mixture.families.base import Family
from jaxclust.mixture.matrices import DENSE
from jaxclust.mixture.parameters import Mixture
from jaxclust.mixture.predictions import Predictions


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

    @property
    def _family(self) -> Family:
        return families.of(self.covariance_type_)

    def _covariances(self) -> np.ndarray:
        """Variances ``[k, d]`` if the model is axis-aligned, and else matrices ``[k, d, d]``."""
        matrices = self.covariances_
        return matrices if self._family.has_correlations else DENSE.diagonal(matrices)

    def _n_parameters(self) -> int:
        return int(self._family.n_parameters(0, *self.means_.shape))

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

    def _on(self, X: sources.Source) -> Predictions:
        needs_float64 = super()._needs_float64()
        return Predictions(self._family, self.mixture_, X, self._mesh_for(X), needs_float64)

    def _validated(self, X: Any) -> sources.Source:
        return validation.validate(self, X, reset=False)

    def _warn_of_unobserved(self, data: Dataset) -> None:
        names = getattr(self, "feature_names_in_", None)
        if note := self._on(data.X).note_on_unobserved(data.shares, names):
            warnings.warn(note, stacklevel=3)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        """Fit, and return each row's most likely component."""
        return self.fit(X, y, sample_weight=sample_weight).predict(X)

    def predict(self, X: Any) -> np.ndarray:
        """Each row's most likely component."""
        X = self._validated(X)
        return self._on(X).labels()

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each component for each row, ``[rows, k]``."""
        X = self._validated(X)
        return self._on(X).responsibilities()

    def score_samples(self, X: Any) -> np.ndarray:
        """The log-density of each row."""
        X = self._validated(X)
        return self._on(X).log_densities()

    def _summary(self, X: Any, sample_weight: Any) -> criteria.Summary:
        data = self._dataset(self._validated(X), sample_weight)
        scores = self._on(data.X).mean_scores(data.shares)
        sizes = (data.weights.sum(), len(self.weights_), self._n_parameters())
        return criteria.Summary(*map(np.float64, (*scores, *sizes)))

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

    def impute(self, X: Any) -> np.ndarray:
        """A copy of ``X`` in which each NaN is its expected value, given the rest of its row."""
        X = self._validated(X)
        return self._on(X).imputed()

    @precision.as_needed
    def sample(self, n_samples: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Draw rows from the mixture, and return them with their components."""
        mixture, standardizer = predictions.standardised(*self.mixture_, 0)
        n_samples, backend = inputs.check_count("n_samples", n_samples), Backend.of(None)
        n_bytes = 24 * n_samples * (mixture.means.shape[1] + 1)
        memory.check(n_bytes, f"{n_samples:,} rows", "Draw fewer at a time.", backend.device_bytes)
        key = validation.make_key(self.random_state)
        rows, labels = distribution.sample_with_labels(key, mixture, backend, n_samples)
        return standardizer.inverse_transform(np.asarray(rows)), np.asarray(labels, np.int64)
