"""The KMeans estimator."""

import functools
import warnings
from collections.abc import Sequence
from typing import Any, Self

import jax
import numpy as np
from sklearn.base import (
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_random_state

from jaxclust import kmeans
from jaxclust.core import devices, inputs
from jaxclust.core.status import Status
from jaxclust.estimators import kmeans_passes, shapes
from jaxclust.estimators.base import TableEstimator
from jaxclust.estimators.kmeans_passes import Placing
from jaxclust.estimators.rows import precision, samples, sources, tables
from jaxclust.kmeans import fitting
from jaxclust.kmeans.quality import Quality

_SAMPLE_ROWS = 2**17
_ROWS_PER_CLUSTER = 64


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

    def _seen(self, X: sources.Rows) -> sources.Rows:
        """The rows; for the cosine distance, at length 1."""
        return sources.mapped(_directions, X) if self.metric == "cosine" else X

    def _placing(self, X: Any) -> Placing:
        X = self._seen(sources.validate(self, X, reset=False))
        return Placing(self.cluster_centers_, X, self._mesh_for(X), is_finite=False)

    def _given_centres(self, X: Any, k: int, n_init: int | None) -> np.ndarray:
        shape = (k, X.shape[1])
        if not callable(self.init):
            return shapes.check_array("init", self.init, shape)
        draw = functools.partial(
            self.init, X, k, random_state=check_random_state(self.random_state)
        )
        return np.stack([shapes.check_array("init", draw(), shape) for _ in range(n_init or 1)])

    def _tolerances(self, X: Any) -> tuple[float, float]:
        """The share of the inertia, and the centres' squared moves, at which a descent stops."""
        if self.tol == "auto":
            return fitting.TOL, 0.0
        tol = inputs.check_amount("tol", self.tol)
        return 0.0, tol * float(X.var(axis=0).mean()) if tol else 0.0

    def _search(self, key: jax.Array, X: Any, weights: np.ndarray, mesh: Any) -> Status:
        """Fit rows that are in memory."""
        choices = fitting.check_choices(self.n_clusters)
        n_init = None if self.n_init == "auto" else inputs.check_count("n_init", self.n_init)
        table = tables.for_fitting(
            X, weights, wide=False, centre=self.metric != "cosine", mesh=mesh
        )
        (origin, (scale, *_)), init, (tol, shift_tol) = table.frame, self.init, self._tolerances(X)
        # For the cosine distance, the search works at length 1 whatever the frame.
        scale = 1.0 if self.metric == "cosine" else scale
        if not isinstance(init, str):
            init = (self._given_centres(X, max(choices), n_init) - origin) / scale
        found = kmeans.fit(
            key,
            table.X,
            choices,
            weights=table.weights,
            init=init,
            n_init=n_init,
            patience=self.patience,
            metric=self.metric,
            quality=self.quality,
            max_steps=self.max_iter,
            tol=tol,
            shift_tol=float(shift_tol / scale**2),
            is_prepared=True,
            mesh=mesh,
        )
        found = devices.to_host(found)
        if found.status == Status.NOT_FINITE:
            raise ValueError("The inertia overflows: some rows are too far from all the others.")
        self.n_clusters_ = k = int(found.n_clusters)
        self.cluster_centers_ = found.centers[:k].astype(np.float64) * scale + origin
        self.inertia_ = float(found.inertia) * float(scale) ** 2
        self.n_iter_ = int(found.n_steps)
        self.scores_ = dict(zip(choices, found.scores.tolist(), strict=True))
        return Status(int(found.status))

    def _as_centres(self, points: np.ndarray, fallback: np.ndarray) -> np.ndarray:
        """The points; for the cosine distance at length 1, or ``fallback`` where one is zero."""
        if self.metric != "cosine":
            return points
        lengths = np.linalg.norm(points, axis=1, keepdims=True)
        return np.where(lengths > 0, points / np.where(lengths > 0, lengths, 1), fallback)

    def _move(self, counts: np.ndarray, means: np.ndarray, share: Any = 1) -> np.ndarray:
        """Take each centre that has rows a share of the way to their mean. Returns its move."""
        old = self.cluster_centers_
        new = self._as_centres(np.where(counts > 0, old + share * (means - old), old), old)
        self.cluster_centers_ = new
        return np.sum((new - old) ** 2, axis=1, keepdims=True)

    def _stream(self, key: jax.Array, X: sources.Rows, weights: np.ndarray, mesh: Any) -> Status:
        """Search on a sample, again on one that favours far rows, and take exact steps on all."""
        k = max(fitting.check_choices(self.n_clusters))
        size = samples.size_for(X, _SAMPLE_ROWS, _ROWS_PER_CLUSTER * k)
        sample = samples.by_weight(key, weights, size)
        some = sources.take(X, sample.rows)
        if isinstance(self.init, str) or callable(self.init) or self.patience is not None:
            self._search(key, some, sample.weights, mesh)
            rough = Placing(self.cluster_centers_, X, mesh)
            mean_square = self.inertia_ / self._distance_per_square / weights.sum()
            error = rough.points.dtype.type(mean_square / rough.scale**2)
            far = (rough.rows, kmeans_passes.appeal, (rough.points, error))
            sample = samples.by_appeal(jax.random.fold_in(key, 1), weights, size, *far)
            self._search(key, sources.take(X, sample.rows), sample.weights, mesh)
        else:
            given = self._given_centres(some, k, None)
            self.cluster_centers_ = self._as_centres(given, given)
            self.n_clusters_, self.scores_ = k, {}
            self.inertia_ = self._inertia(
                Placing(self.cluster_centers_, some, mesh), sample.weights
            )
        (tol, shift_tol), status = self._tolerances(some), Status.UNFINISHED
        self.n_iter_ = 0
        while status == Status.UNFINISHED and self.n_iter_ < self.max_iter:
            counts, means = Placing(self.cluster_centers_, X, mesh).totals(weights)
            moves = self._move(counts, means)
            self.n_iter_ += 1
            gain = np.sum(counts * moves) * self._distance_per_square
            if gain <= tol * self.inertia_ or moves.sum() <= shift_tol:
                status = Status.CONVERGED
        self.inertia_ = self._inertia(Placing(self.cluster_centers_, X, mesh), weights)
        return status

    def _inertia(self, placing: Placing, weights: np.ndarray) -> float:
        return placing.inertia(weights) * self._distance_per_square

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster ``X``, which is ``[rows, columns]``. ``y`` is unused."""
        most = max(fitting.check_choices(self.n_clusters))
        inputs.check_choice("algorithm", self.algorithm, ("lloyd",))
        inputs.check_choice("metric", self.metric, fitting.METRICS)
        inputs.check_count("max_iter", self.max_iter)
        if self.patience is not None:
            inputs.check_count("patience", self.patience, 0)
        X = self._seen(sources.for_fitting(self, X))
        weights = sources.validate_weights(sample_weight, len(X), most, "n_clusters")
        mesh, solve = self._mesh_for(X), self._stream if sources.is_streamed(X) else self._search
        with self._precision_for(X, weights):
            status = solve(tables.make_key(self.random_state, mesh), X, weights, mesh)
            self.labels_ = Placing(self.cluster_centers_, X, mesh).labels()
        self.counts_ = _count(devices.to_host(self.labels_), weights, k := self.n_clusters_)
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
        before = self._placing(X)
        weights = sources.validate_weights(sample_weight, len(before.rows.X))
        counts, means = before.totals(weights)
        self.counts_ = self.counts_ + counts[:, 0]
        self._move(counts, means, counts / np.where(counts > 0, self.counts_[:, None], 1))
        after = Placing(self.cluster_centers_, before.rows.X, before.rows.mesh)
        self.labels_, self.inertia_ = after.labels(), self._inertia(after, weights)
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
        return self._placing(X).labels()

    @precision.as_needed
    def transform(self, X: Any) -> np.ndarray:
        """Each row's Euclidean or cosine distance from each centre, ``[rows, k]``."""
        placing, is_cosine = self._placing(X), self.metric == "cosine"
        dtype = _float_type(placing.rows.X)
        return self._for_output(placing.distances(is_cosine, dtype, self._distance_per_square))

    @precision.as_needed
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The negative inertia of ``X``."""
        placing = self._placing(X)
        return -self._inertia(placing, sources.validate_weights(sample_weight, len(placing.rows.X)))


def _float_type(X: sources.Rows) -> type:
    return np.float32 if X.dtype == np.float32 else np.float64


def _directions(X: Any, first_row: int) -> Any:
    sources.check_values(X, first_row, False)
    X = X.astype(_float_type(X), copy=False)
    largest = abs(X).max(axis=1, keepdims=True)
    if float(largest.min()) == 0:
        row = first_row + int(largest.argmin())
        raise ValueError(f"Row {row} is all zeros, so it has no cosine distance.")
    X = X / largest
    return X / (X**2).sum(axis=1, keepdims=True) ** 0.5


def _count(labels: np.ndarray, weights: np.ndarray, k: int) -> np.ndarray:
    """Each cluster's weight. In parts, since ``bincount`` copies what it is given."""
    parts = (slice(start, start + 2**20) for start in range(0, len(labels), 2**20))
    return sum((np.bincount(labels[at], weights[at], k) for at in parts), np.zeros(k))
