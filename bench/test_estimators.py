"""The estimators that stand in for scikit-learn's: EM steps, and a million rows of predictions."""

import numpy as np
import pytest
from sklearn import cluster, mixture

from bench.peers.scikit import FromGivenStart, best_threads
from bench.report import US
from bench.tables import blobs
from jaxclust import GaussianMixture, KMeans

N_STEPS, K = 50, 8
SHAPES = [(10_000, 2), (10_000, 16), (10_000, 128), (100_000, 4), (100_000, 32)]
METHODS = [
    *((cluster.KMeans, KMeans, method) for method in ("predict", "transform")),
    *(
        (mixture.GaussianMixture, GaussianMixture, method)
        for method in ("predict", "predict_proba", "score_samples")
    ),
]


@pytest.mark.parametrize("who", [US, "scikit-learn"])
@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "spherical"])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_steps(measure, shape, covariance_type, who):
    X, d = blobs(*shape, K)[0], shape[1]
    spheres = {"full": [np.eye(d)] * K, "tied": np.eye(d), "diag": np.ones((K, d))}

    def fit(n_steps=N_STEPS):
        return (GaussianMixture if who == US else FromGivenStart)(
            K,
            covariance_type=covariance_type,
            weights_init=np.full(K, 1 / K, np.float32),
            means_init=X[:K],
            precisions_init=np.float32(spheres.get(covariance_type, np.ones(K))) / 16,
            tol=0,
            max_iter=n_steps,
        ).fit(X)

    def describe(model):
        return {"steps": model.n_iter_, "log-likelihood": float(model.lower_bound_)}

    job, case = f"GaussianMixture.fit, {N_STEPS} steps, k = {K}", f"{shape} {covariance_type}"
    if who == US:
        measure(job, case, who, fit, describe, compiles=True)
        return
    with best_threads(lambda: fit(1)):
        measure(job, case, who, fit, describe, rounds=1)


@pytest.mark.parametrize("who", [US, "scikit-learn"])
@pytest.mark.parametrize("kinds", METHODS, ids=lambda kinds: f"{kinds[1].__name__}.{kinds[2]}")
@pytest.mark.parametrize("shape", [(2, 8), (16, 32)], ids=str)
def test_predictions(measure, shape, kinds, who):
    X, _ = blobs(10**6, *shape)
    model = kinds[who == US](shape[1], n_init=1, random_state=0).fit(X[:8000])
    method = getattr(model, kinds[2])
    case = f"{kinds[1].__name__}.{kinds[2]}, {shape[0]} columns, k = {shape[1]}"
    if who == US:
        measure("A million rows", case, who, lambda: method(X), rounds=7, compiles=True)
        return
    with best_threads(lambda: method(X[:50_000])):
        measure("A million rows", case, who, lambda: method(X), rounds=3)
