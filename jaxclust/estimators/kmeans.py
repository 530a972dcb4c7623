"""The KMeans estimator."""

import functools
import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import (
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_random_state

from jaxclust.core import inputs
from jaxclust.data import precision, sources
from jaxclust.estimators import shapes, validation
from jaxclust.estimators.base import TableEstimator
from jaxclust.kmeans import assignment, driver, fitting, tuning
from jaxclust.kmeans.assignment import Assignment
from jaxclust.kmeans.quality import Quality


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, TableEstimator):
    """k-means that goes on past its restarts, with scikit-learn's interface.

    The best start is improved by moves that take a centre from where it is least useful to where
    the error is highest. Empty clusters are relocated.

    Args:
        n_clusters: The number of clusters, or a range, list or array to choose from by ``quality``.
        init: "k-means++", "random", centres ``[k, d]``, or a function of ``X``, ``n_clusters``
            and ``random_state`` that gives them.
        n_init: The starts, and the moves tried in each generation. "auto" is 2 on a CPU and 16 on
            an accelerator, or 1 for given centres.
        max_iter: The most Lloyd steps in one descent.
        tol: "auto" stops when a step saves under 1e-7 of the inertia. A number stops when the
            centres' squared moves sum to at most this times the columns' mean variance.
        verbose: Whether to print how the fit ended.
        random_state: None, an int or a NumPy ``RandomState``.
        copy_x: ``X`` is never changed, which either value allows.
        algorithm: "lloyd".
        patience: The generations of moves without progress that end the search; 0 makes none.
            None is 4, or 0 for given centres.
        metric: "euclidean", or "cosine", whose centres have length 1.
        quality: "calinski_harabasz", or a function of a ``kmeans.Summary``. Higher is better.
        mesh: Devices that share the rows, or the starts if its axis is named "candidates".

    Attributes:
        cluster_centers_: ``[k, d]``.
        labels_: Each training row's nearest centre.
        inertia_: The weighted sum of squared distances, or of cosine distances.
        n_iter_: The Lloyd steps of the last descent.
        n_clusters_: The k that was chosen.
        scores_: The quality of each k that was offered, or NaN if there was no choice.
        counts_: The weight of each cluster's rows, which ``partial_fit`` goes on from.
        needs_float64_: Whether the rows held a cluster too tight for float32.

    Examples:
        >>> from jaxclust import KMeans
        >>> X = [[0.0], [1.0], [10.0], [11.0], [20.0], [21.0]]
        >>> model = KMeans(range(2, 5), random_state=0).fit(X)
        >>> model.n_clusters_, round(model.inertia_, 3)
        (3, 1.5)
    """

    cluster_centers_: np.ndarray
    _needed = ("cluster_centers_",)

    def __init__(
        self,
        n_clusters: int | Sequence[int] = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float | str = "auto",
        verbose: int = 0,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        patience: int | None = None,
        metric: str = "euclidean",
        quality: str | Quality = "calinski_harabasz",
        mesh: Any = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.patience = patience
        self.metric = metric
        self.quality = quality
        self.mesh = mesh

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "cluster_centers_")

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    @property
    def _distance_per_square(self) -> float:
        """At length 1, the cosine distance is half the squared Euclidean one."""
        return 0.5 if self.metric == "cosine" else 1

    def _seen(self, X: sources.Source) -> sources.Source:
        """The rows; for the cosine distance, at length 1."""
        if self.metric != "cosine":
            return X
        return sources.mapped(assignment.directions, X, validation.working_bytes())

    def _assignment(self, X: Any) -> Assignment:
        X = self._seen(validation.validate(self, X, reset=False))
        return Assignment(self.cluster_centers_, X, self._mesh_for(X), is_finite=False)

    def _settings(self, k: int, n_init: int | None, X: Any) -> fitting.Settings:
        """``init`` and ``tol`` are relative to rows in memory, as scikit-learn defines them."""
        shape, given = (k, X.shape[1]), None
        if callable(self.init):
            seed = check_random_state(self.random_state)
            starts = (self.init(X, k, random_state=seed) for _ in range(n_init or 1))
            given = np.stack([shapes.check_array("init", start, shape) for start in starts])
        elif not isinstance(self.init, str):
            given = shapes.check_array("init", self.init, shape)
        tol, shift_tol = tuning.TOL, 0.0
        if self.tol != "auto":
            tol, share = 0.0, inputs.check_amount("tol", self.tol)
            shift_tol = share and share * float(X.var(axis=0).mean())
        return fitting.Settings.checked(given, self.max_iter, tol, shift_tol, self.patience)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster ``X``, which is ``[rows, columns]``. ``y`` is unused."""
        choices = fitting.check_choices(self.n_clusters)
        inputs.check_choice("algorithm", self.algorithm, ("lloyd",))
        inputs.check_count("max_iter", self.max_iter)
        if not isinstance(self.init, str) and len(choices) > 1:
            raise ValueError("init can give the centres for only one value of n_clusters.")
        n_init = None if self.n_init == "auto" else inputs.check_count("n_init", self.n_init)
        X = self._seen(validation.for_fitting(self, X))
        data = self._dataset(X, sample_weight, max(choices), "n_clusters")
        options = (self.init, n_init, self.metric, self.quality, data.backend)
        config = fitting.KMeansConfig.checked(choices, X.shape[1], *options)
        with self._precision_for(data):
            key = validation.make_key(self.random_state, data.mesh)
            settings = functools.partial(self._settings, max(choices), n_init)
            self.cluster_centers_, inertia, status, self.n_iter_, scores = driver.fit(
                key, data, settings, config
            )
            self.labels_ = Assignment(self.cluster_centers_, X, data.mesh).labels()
        self.n_clusters_ = k = len(self.cluster_centers_)
        self.inertia_ = inertia * self._distance_per_square
        self.scores_ = dict(zip(choices, scores.tolist(), strict=True))
        self.counts_ = driver.count(self.labels_, data.weights, k)
        if (n_found := np.count_nonzero(self.counts_)) < k:
            warnings.warn(
                f"Only {n_found} distinct clusters were found, fewer than n_clusters={k}. "
                "X may have too few distinct rows.",
                ConvergenceWarning,
                stacklevel=2,
            )
        if self.verbose:
            ending = status.name.capitalize()
            print(f"{ending} after {self.n_iter_} steps, with inertia {self.inertia_:.6g}.")
        return self

    @precision.as_needed
    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Take in one more batch. The first is a whole ``fit``, so it should hold every cluster.

        Each centre stays the mean of all the rows that it was ever nearest to. ``labels_`` and
        ``inertia_`` become the batch's, under the new centres.
        """
        if not hasattr(self, "counts_"):
            return self.fit(X, sample_weight=sample_weight)
        data = self._dataset(self._seen(validation.validate(self, X, reset=False)), sample_weight)
        self.cluster_centers_, self.counts_ = driver.update(
            self.cluster_centers_, self.counts_, data, self.metric == "cosine"
        )
        after = Assignment(self.cluster_centers_, data.X, data.mesh)
        self.labels_ = after.labels()
        self.inertia_ = after.inertia(data.weights) * self._distance_per_square
        self.n_iter_ += 1
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        """Fit, and return each row's nearest centre."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        """Fit, and return each row's distance from each centre."""
        return self.fit(X, sample_weight=sample_weight).transform(X)

    @precision.as_needed
    def predict(self, X: Any) -> np.ndarray:
        """Each row's nearest centre."""
        return self._assignment(X).labels()

    @precision.as_needed
    def transform(self, X: Any) -> np.ndarray:
        """Each row's Euclidean or cosine distance from each centre, ``[rows, k]``."""
        distances = self._assignment(X).distances(
            self.metric == "cosine", self._distance_per_square
        )
        return self._for_output(distances)

    @precision.as_needed
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The negative inertia of ``X``."""
        assigned = self._assignment(X)
        weights = sources.validate_weights(sample_weight, len(assigned.rows.X))
        return -assigned.inertia(weights) * self._distance_per_square
