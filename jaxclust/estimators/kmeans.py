"""The KMeans estimator."""

import functools
import warnings
from collections.abc import Sequence
from typing import Any, Self

import jax
import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_random_state

from jaxclust import kmeans
from jaxclust.core import inputs
from jaxclust.core.status import Status
from jaxclust.estimators import shapes, tables
from jaxclust.kmeans import fitting, placing
from jaxclust.kmeans.quality import Quality


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """k-means that goes on past its restarts, with scikit-learn's interface.

    The best start is improved by moves that take a centre from where it is least useful to where
    the error is highest. Empty clusters are relocated.

    Args:
        n_clusters: The number of clusters, or a range or list to choose from by ``quality``.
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

    Attributes:
        cluster_centers_: ``[k, d]``.
        labels_: Each training row's nearest centre.
        inertia_: The weighted sum of squared distances, or of cosine distances.
        n_iter_: The Lloyd steps of the last descent.
        n_clusters_: The k that was chosen.
        scores_: The quality of each k that was offered.

    Example:
        >>> from jaxclust import KMeans
        >>> X = [[0.0], [1.0], [10.0], [11.0], [20.0], [21.0]]
        >>> model = KMeans(range(2, 5), random_state=0).fit(X)
        >>> model.n_clusters_, round(model.inertia_, 3)
        (3, 1.5)
    """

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

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _validated(self, X: Any, *, reset: bool) -> np.ndarray:
        """The rows; for the cosine distance, at length 1."""
        X = tables.validate(self, X, reset=reset)
        if self.metric != "cosine":
            return X
        lengths = np.sqrt(np.einsum("ij,ij->i", X, X, dtype=np.float64, casting="unsafe"))
        if not lengths.all():
            raise ValueError(
                f"Row {np.argmin(lengths)} is all zeros, so it has no cosine distance."
            )
        return (X / lengths[:, None]).astype(_float_type(X))

    def _given_centres(self, X: np.ndarray, k: int, n_init: int | None) -> np.ndarray:
        shape = (k, X.shape[1])
        if not callable(self.init):
            return shapes.check_array("init", self.init, shape)
        draw = functools.partial(
            self.init, X, k, random_state=check_random_state(self.random_state)
        )
        return np.stack([shapes.check_array("init", draw(), shape) for _ in range(n_init or 1)])

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster ``X``, which is ``[rows, columns]``. ``y`` is unused."""
        choices = fitting.check_choices(self.n_clusters)
        inputs.check_choice("algorithm", self.algorithm, ("lloyd",))
        n_init = None if self.n_init == "auto" else inputs.check_count("n_init", self.n_init)
        if self.patience is not None:
            inputs.check_count("patience", self.patience, 0)
        X = self._validated(X, reset=True)
        weights = tables.validate_weights(sample_weight, len(X), max(choices), "n_clusters")
        table = tables.for_fitting(X, weights, wide=False, centre=self.metric != "cosine")
        init = self.init
        tolerances: dict[str, Any] = {}
        if not isinstance(init, str):
            init = (self._given_centres(X, max(choices), n_init) - table.origin) / table.scale
        if self.tol != "auto":
            tol = inputs.check_amount("tol", self.tol)
            variance = float(np.mean(np.var(X, axis=0)) / table.scale**2) if tol else 0.0
            tolerances = {"tol": 0.0, "shift_tol": tol * variance}
        found = kmeans.fit(
            tables.make_key(self.random_state),
            table.X,
            choices,
            weights=table.weights,
            init=init,
            n_init=n_init,
            patience=self.patience,
            metric=self.metric,
            quality=self.quality,
            max_steps=inputs.check_count("max_iter", self.max_iter),
            **tolerances,
        )
        found = jax.device_get(found)
        if found.status == Status.NOT_FINITE:
            raise ValueError("The inertia overflows: some rows are too far from all the others.")
        self.n_clusters_ = self._n_features_out = k = int(found.n_clusters)
        self.cluster_centers_ = found.centers[:k].astype(np.float64) * table.scale + table.origin
        self.inertia_ = float(found.inertia) * float(table.scale) ** 2
        self.n_iter_ = int(found.n_steps)
        self.scores_ = dict(zip(choices, found.scores.tolist(), strict=True))
        self.labels_ = self._place(placing.nearest, X)
        if (n_found := np.count_nonzero(np.bincount(self.labels_))) < k:
            warnings.warn(
                f"Only {n_found} distinct clusters were found, fewer than n_clusters={k}. "
                "X may have too few distinct rows.",
                ConvergenceWarning,
                stacklevel=2,
            )
        if self.verbose:
            ending = Status(int(found.status)).name.capitalize()
            print(f"{ending} after {self.n_iter_} steps, with inertia {self.inertia_:.6g}.")
        return self

    def _frame(self) -> tuple[np.ndarray, Any]:
        origin = np.median(self.cluster_centers_, axis=0)
        spread = np.median(np.abs(self.cluster_centers_ - origin).max(axis=1))
        return tables.round_frame(origin, spread or np.abs(origin).max())

    def _place(self, function: Any, X: np.ndarray, **options: Any) -> Any:
        origin, scale = self._frame()
        centres = jax.device_put(
            ((self.cluster_centers_ - origin) / scale).astype(tables.device_dtype())
        )
        return tables.map_chunks(functools.partial(function, centres), X, origin, scale, **options)

    def predict(self, X: Any) -> np.ndarray:
        """Each row's nearest centre."""
        return self._place(placing.nearest, self._validated(X, reset=False))

    def transform(self, X: Any) -> np.ndarray:
        """Each row's Euclidean or cosine distance from each centre, ``[rows, k]``."""
        X = self._validated(X, reset=False)
        scale, is_cosine = float(self._frame()[1]), self.metric == "cosine"
        unit = scale**2 / 2 if is_cosine else scale
        function = functools.partial(placing.distances_from, squared=is_cosine)
        return self._place(function, X, dtype=_float_type(X), unit=unit)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The negative inertia of ``X``."""
        X = self._validated(X, reset=False)
        weights = tables.validate_weights(sample_weight, len(X))
        X, weights = tables.drop_weightless(weights, X, weights)
        unit = float(self._frame()[1]) ** 2 / (2 if self.metric == "cosine" else 1)
        return -float(weights @ self._place(placing.errors, X)) * unit


def _float_type(X: np.ndarray) -> type:
    return np.float32 if X.dtype == np.float32 else np.float64
