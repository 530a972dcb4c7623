"""The default learner for series: ridge regression on the classes, with probabilities."""

from typing import Any, Self

import numpy as np
from scipy import optimize, special
from sklearn.base import BaseEstimator, ClassifierMixin

_PENALTIES = np.logspace(-4, 1, 11)
_MOST_ROWS = 2048
# In standard deviations. A region that is rare in training must not outvote all the others.
_FARTHEST = 4


def _solve(Z: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Coefficients and intercepts at the best leave-one-out error, and the left-out predictions.

    scikit-learn's ``RidgeCV`` gives the same, in four to fourteen times as long up to 300 rows.
    """
    middle, level, n = Z.mean(axis=0), targets.mean(axis=0), len(Z)
    Z -= middle
    gram = (Z @ Z.T).astype(np.float64)
    size = max(np.trace(gram) / n, 1.0)
    # A heavy constant column is an intercept that is all but free of the penalty.
    values, vectors = np.linalg.eigh(gram + 1e4 * size)
    rotated = vectors.T @ (targets - level)

    def fit(penalty: float) -> tuple[np.ndarray, np.ndarray]:
        inverse = 1 / (np.maximum(values, 0) + penalty * size)
        duals = vectors @ (inverse[:, None] * rotated)
        return duals, duals / (vectors**2 @ inverse)[:, None]

    duals, residuals = min(map(fit, _PENALTIES), key=lambda found: np.sum(found[1] ** 2))
    coefficients = duals.T.astype(Z.dtype) @ Z
    return coefficients, level - coefficients @ middle, targets - residuals


class CalibratedRidge(ClassifierMixin, BaseEstimator):
    """Ridge on standardised columns. Leave-one-out errors set its penalty and its softmax.

    Above 2048 rows it is the mean of fits to equal parts (Zhang, Duchi and Wainwright, 2013), so
    that time grows as the rows do.

    Attributes:
        coef_: ``[classes, columns]``, for the ``standardised`` columns. They give logits.
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Fit finite ``X``, which is ``[rows, columns]``."""
        self.classes_, codes = np.unique(y, return_inverse=True)
        self.mean_ = np.mean(X, axis=0, dtype=np.float64)
        spread = np.std(X, axis=0)
        # A column that varies by rounding alone is left out.
        self.scale_ = np.where(spread > 1e-6 * np.abs(self.mean_), spread, np.inf)
        targets, n_parts = np.eye(len(self.classes_))[codes], -(-len(codes) // _MOST_ROWS)
        parts = [np.argsort(codes, kind="stable")[i::n_parts] for i in range(n_parts)]
        coefficients, intercepts, left_out = zip(
            *(_solve(self.standardised(X[part]), targets[part]) for part in parts), strict=True
        )
        # Platt's soft targets keep the probabilities short of certainty on few rows.
        soft = (targets[np.concatenate(parts)] * len(codes) + 1) / (len(codes) + len(self.classes_))
        scores = np.concatenate(left_out)
        sharpness = optimize.minimize_scalar(
            lambda s: -np.sum(soft * special.log_softmax(s * scores, axis=1)), bounds=(0.1, 100)
        ).x
        self.coef_ = sharpness * np.mean(coefficients, axis=0, dtype=np.float64)
        self.intercept_ = sharpness * np.mean(intercepts, axis=0)
        return self

    def standardised(self, X: Any) -> np.ndarray:
        """The columns as the coefficients take them."""
        Z = np.subtract(X, self.mean_.astype(X.dtype)).astype(np.float32, copy=False)
        Z *= (1 / self.scale_).astype(np.float32)
        return np.clip(Z, -_FARTHEST, _FARTHEST, out=Z)

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each class."""
        logits = self.standardised(X) @ self.coef_.T.astype(np.float32) + self.intercept_
        return special.softmax(logits, axis=1)

    def predict(self, X: Any) -> np.ndarray:
        """The most likely class."""
        return self.classes_[self.predict_proba(X).argmax(axis=1)]
