"""Fits inside JAX programs: a batch of small ones, and a gradient."""

import jax
import numpy as np
import pytest
from sklearn.mixture import GaussianMixture

from bench.peers.scikit import best_threads
from bench.report import US
from bench.tables import blobs
from jaxclust import kmeans, mixture

KEY = jax.random.key(0)


@pytest.mark.parametrize("who", [US, "scikit-learn"])
@pytest.mark.parametrize("tol", [1e-3, 1e-6])
def test_vmap(measure, tol, who):
    tables = np.stack([blobs(256, 2, 3, seed)[0] for seed in range(1000)])
    entry = ("vmap of mixture.fit, one start", f"1000 sets of 256 x 2, tol {tol}", who)

    def likelihood(values):
        return {"log-likelihood": float(np.mean(values))}

    if who == US:
        fit = jax.jit(jax.vmap(lambda *a: mixture.fit(*a, 3, n_init=1, tol=tol).log_likelihood))
        arrays = (jax.random.split(KEY, len(tables)), jax.device_put(tables))
        measure(*entry, lambda: fit(*arrays), likelihood, rounds=11, compiles=True)
        return

    def loop(some):
        model = GaussianMixture(3, tol=tol, max_iter=1000, random_state=0)
        return [model.fit(X).lower_bound_ for X in some]

    with best_threads(lambda: loop(tables[:20])):
        measure(*entry, lambda: loop(tables), likelihood, rounds=1)


@pytest.mark.parametrize("who", [US, "with its gradient"])
@pytest.mark.parametrize("spread", [1.0, 0.3], ids=["apart", "overlapping"])
@pytest.mark.parametrize("shape", [(2000, 2, 3), (100_000, 4, 4), (20_000, 16, 8)], ids=str)
@pytest.mark.parametrize("model", ["mixture", "kmeans"])
def test_gradient(measure, model, shape, spread, who):
    X, labels = blobs(*shape)
    means = np.array([X[labels == j].mean(0) for j in range(shape[2])])
    X = jax.device_put(X - (1 - spread) * means[labels])

    def loss(X):
        if model == "kmeans":
            return (kmeans.fit(KEY, X, shape[2], n_init=1, patience=0).centers ** 2).sum()
        return (mixture.fit(KEY, X, shape[2], n_init=1).mixture.means ** 2).sum()

    run = jax.jit(loss if who == US else jax.value_and_grad(loss))
    job = f"{model}.fit from one start, and what its gradient costs"
    measure(job, f"{shape}, spread {spread}", who, lambda: run(X), rounds=11, compiles=True)
