"""The TClassClassifier estimator."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, column_or_1d

from jaxclust.core import inputs
from jaxclust.estimators import labels
from jaxclust.estimators.accuracy import AccuracyMixin
from jaxclust.estimators.series.ridge import CalibratedRidge
from jaxclust.estimators.series.transformer import MetafeatureTransformer
from jaxclust.series import explanations, rules

_BATCH_SERIES = 2048


class TClassClassifier(AccuracyMixin, BaseEstimator):
    """Classifies series by their events (Kadous, 2002), and says why.

    ``X`` is ``[series, channels, time]``, ``[series, time]``, or a list of ``[channels, time]``.

    Args:
        transformer: A ``MetafeatureTransformer``, which chooses the events, and directed or k-means
            regions. None is the default one.
        learner: Any scikit-learn classifier. None is ridge regression with probabilities.
        random_state: None, an int or a NumPy ``RandomState``, for those two if they have none.

    Attributes:
        classes_: The labels.
        transformer_: The fitted transformer.
        learner_: The fitted learner.

    Examples:
        >>> from jaxclust import TClassClassifier, datasets
        >>> model = TClassClassifier(random_state=0).fit(*datasets.make_cbf(30, random_state=0))
        >>> model.score(*datasets.make_cbf(20, random_state=1)) > 0.9
        True
    """

    def __init__(
        self, transformer: Any = None, learner: Any = None, random_state: Any = None
    ) -> None:
        self.transformer = transformer
        self.learner = learner
        self.random_state = random_state

    @classmethod
    def as_published(cls, *, random_state: Any = None, **options: Any) -> Self:
        """The thesis's pipeline: one segmentation for each group, and one tree.

        The options are those of ``MetafeatureTransformer``, such as ``search="kmeans"``.
        """
        thesis: dict[str, Any] = {
            "widths": (7,),
            "differences": (0,),
            "features": ("presence",),
            "n_segmentations": 1,
            "n_trials": 1000,
            "max_events": 4096,
        }
        tree = DecisionTreeClassifier(criterion="entropy", min_samples_leaf=2)
        return cls(MetafeatureTransformer(**(thesis | options)), tree, random_state)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags

    def _fresh(self, given: Any, default: type) -> Any:
        part = default() if given is None else clone(given)
        seeds = [name for name, value in part.get_params().items() if value is None]
        return part.set_params(
            **{n: self.random_state for n in seeds if n.endswith("random_state")}
        )

    def fit(self, X: Any, y: Any) -> Self:
        """Find the regions, and train the learner on their features."""
        transformer = self._fresh(self.transformer, MetafeatureTransformer)
        # transform follows set_output, and the learner has to see the arrays that it predicts from.
        features = transformer.fit(X, y).features_of(transformer.validated(X))
        if not features.shape[1]:
            raise ValueError("No series has any event, so there is nothing to learn from.")
        self.learner_ = self._fresh(self.learner, CalibratedRidge).fit(features, column_or_1d(y))
        self.transformer_, self.classes_ = transformer, self.learner_.classes_
        return self

    def _ask(self, method: str, X: Any) -> np.ndarray:
        check_is_fitted(self)
        X, ask = self.transformer_.validated(X), getattr(self.learner_, method)
        batches = (X[start : start + _BATCH_SERIES] for start in range(0, len(X), _BATCH_SERIES))
        return np.concatenate([ask(self.transformer_.features_of(batch)) for batch in batches])

    def predict(self, X: Any) -> np.ndarray:
        """Each series' class."""
        return self._ask("predict", X)

    @available_if(lambda self: self.learner is None or hasattr(self.learner, "predict_proba"))
    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each class for each series."""
        return self._ask("predict_proba", X)

    def rules(self) -> str:
        """A tree as sentences about events, one for each leaf, in the series' own units."""
        check_is_fitted(self)
        if not hasattr(self.learner_, "tree_"):
            raise ValueError(
                "rules() needs one tree: use as_published(), or learner=DecisionTreeClassifier(). "
                "The default model has explain()."
            )
        return rules.of_tree(self.learner_, self.transformer_.columns_)

    def explain(self, series: Any, n_events: int = 5) -> explanations.Explanation:
        """The events of one series that spoke most for its class, against the runner-up."""
        check_is_fitted(self)
        if not isinstance(self.learner_, CalibratedRidge):
            raise ValueError("explain() needs the default learner. A tree has rules().")
        (values,) = self.transformer_.validated([series])
        n_events = inputs.check_count("n_events", n_events)
        features, learner = self.transformer_.features_of([values]), self.learner_
        probabilities = learner.predict_proba(features)[0]
        best, second = np.argsort(-probabilities, kind="stable")[:2]
        votes = (learner.coef_[best] - learner.coef_[second]) * learner.standardised(features)[0]
        label, runner_up = labels.as_list(learner.classes_[[best, second]])
        events = explanations.explain(self.transformer_.columns_, votes, values, n_events)
        return explanations.Explanation(label, float(probabilities[best]), runner_up, events)
