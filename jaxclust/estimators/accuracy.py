"""The score of the two classifiers."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score

from jaxclust.data import sources
from jaxclust.estimators import labels


class AccuracyMixin(ClassifierMixin):
    """``ClassifierMixin``, with a ``score`` for all the labels and weights that ``fit`` takes."""

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The weighted share of the rows whose class is predicted."""
        predicted = self.predict(X)
        if sample_weight is not None and np.ndim(sample_weight) == 0:
            sample_weight = sources.validate_weights(sample_weight, len(predicted))
        kind = self.classes_.dtype.kind
        if kind in "biuf" or (kind in "UO" and isinstance(self.classes_[0], str)):
            return accuracy_score(y, predicted, sample_weight=sample_weight)
        # scikit-learn's metrics take only numbers and plain text.
        classes, codes = labels.encode(y, len(predicted))
        return float(np.average(predicted == classes[codes], weights=sample_weight))
