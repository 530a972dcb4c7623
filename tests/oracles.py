"""Generated data, and float64 references that share no code with the package."""

import contextlib
import warnings

import jax
import numpy as np
from scipy import special, stats
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

from jaxclust.mixture import Mixture

TYPES = ["full", "tied", "diag", "spherical"]


def blobs(n_rows, n_columns, k, seed=0, gap=10.0):
    """Rows from k skewed Gaussians whose means are ``gap`` or more apart, and their labels."""
    rng = np.random.default_rng(seed)
    side = int(np.ceil(k ** (1 / n_columns)))
    means = gap * np.array(np.unravel_index(np.arange(k), [side] * n_columns)).T
    roots = np.eye(n_columns) + rng.uniform(-0.4, 0.4, (k, n_columns, n_columns)) / n_columns**0.5
    labels = np.arange(n_rows) % k
    noise = np.einsum("nij,nj->ni", roots[labels], rng.standard_normal((n_rows, n_columns)))
    return means[labels] + noise, labels


def embeddings(k):
    """1000 rows in 128 columns: k orthogonal directions plus noise twice as long, and labels."""
    rng, labels = np.random.default_rng(k), np.arange(1000) % k
    directions = stats.ortho_group.rvs(128, random_state=rng)
    return directions[labels] + rng.normal(0, 2 / 128**0.5, (1000, 128)), labels


def start_at(means, variance):
    """Equal spheres on the given means, which may have leading axes."""
    means = np.asarray(means, float)
    covariances = np.broadcast_to(
        variance * np.eye(means.shape[-1]), (*means.shape, means.shape[-1])
    )
    return Mixture(np.full(means.shape[:-1], 1 / means.shape[-2]), means, covariances)


def as_matrices(covariances, means):
    covariances = np.asarray(covariances, float)
    is_diagonal = covariances.shape == np.shape(means)
    return covariances[..., None] * np.eye(np.shape(means)[-1]) if is_diagonal else covariances


def log_joint(mixture, X):
    """``ln w_j + ln N(x; μ_j, Σ_j)`` as ``[rows, k]``."""
    weights, means = np.asarray(mixture[0], float), np.asarray(mixture[1], float)
    columns = [
        np.log(weight) + stats.multivariate_normal.logpdf(X, mean, covariance)
        if weight
        else np.full(len(X), -np.inf)
        for weight, mean, covariance in zip(
            weights, means, as_matrices(mixture[2], means), strict=True
        )
    ]
    return np.column_stack(columns)


def log_density(mixture, X):
    return special.logsumexp(log_joint(mixture, X), axis=1)


def scikit_em(start, X, n_steps, covariance_type):
    """scikit-learn's mixture after ``n_steps`` from equal spheres, and its curve."""
    k, d = start.means.shape
    precision = 1 / start.covariances[0, 0, 0]
    precisions = {
        "full": np.tile(np.eye(d), (k, 1, 1)),
        "tied": np.eye(d),
        "diag": np.ones((k, d)),
        "spherical": np.ones(k),
    }
    model = GaussianMixture(
        k,
        covariance_type=covariance_type,
        weights_init=start.weights,
        means_init=start.means,
        precisions_init=precision * precisions[covariance_type],
        init_params="random",
        reg_covar=0,
        tol=0,
        max_iter=n_steps,
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit(np.asarray(X, float))
    covariances = model.covariances_
    if covariance_type in ("diag", "spherical"):
        covariances = covariances.reshape(k, -1, 1) * np.eye(d)
    fitted = Mixture(model.weights_, model.means_, np.broadcast_to(covariances, (k, d, d)))
    return fitted, np.array(model.lower_bounds_)


def contingency(X, y, candidates, n_classes, weights=None, margin=0.0):
    """Tables by argmin, without rows whose two least squared distances are within ``margin``."""
    X, y, tables = np.asarray(X, float), np.asarray(y), []
    for candidate in np.asarray(candidates):
        squares = np.where(candidate >= 0, cdist(X, X[candidate], "sqeuclidean"), np.inf)
        least, second = np.sort(squares, axis=1)[:, :2].T
        counted = (y >= 0) & np.isfinite(least) & (least <= second * (1 - margin))
        table = np.zeros((len(candidate), n_classes))
        amounts = 1 if weights is None else weights[counted]
        np.add.at(table, (squares.argmin(1)[counted], y[counted]), amounts)
        tables.append(table)
    return np.array(tables)


@contextlib.contextmanager
def compilations():
    """A list that gains an entry for each program that XLA compiles."""
    seen = []

    def listen(event, seconds, **details):
        if event.endswith("backend_compile_duration"):
            seen.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
