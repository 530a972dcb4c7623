"""The score of the two classifiers."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin

from jaxclust.estimators.rows import sources


class AccuracyMixin(ClassifierMixin):
    """scikit-learn's ``ClassifierMixin``, whose ``score`` also takes one weight for all rows."""

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The weighted share of the rows whose class is predicted."""
        if sample_weight is not None and np.ndim(sample_weight) == 0:
            sample_weight = sources.validate_weights(sample_weight, len(y))
        return super().score(X, y, sample_weight)
