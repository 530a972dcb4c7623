"""EM from given starts, and chromosomes scored by k-means and EM."""

import gmmx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.mixture import GaussianMixture

from bench.peers.scikit import FromGivenStart, best_threads
from bench.report import US
from bench.tables import blobs
from jaxclust import gakrem, mixture

N_STEPS = 10
# Rows, columns, k and candidates.
SHAPES = [(512, 2, 8, 256), (8192, 2, 16, 64), (32768, 8, 16, 16), (262144, 16, 32, 1)]


@pytest.fixture(params=SHAPES, ids=str)
def work(request):
    n_rows, d, k, n_candidates = request.param
    X, _ = blobs(n_rows, d, k)
    means = X[np.random.default_rng(1).integers(n_rows, size=(n_candidates, k))]
    covariances = np.tile(16 * np.eye(d, dtype=np.float32), (n_candidates, k, 1, 1))
    starts = mixture.Mixture(np.full((n_candidates, k), 1 / k, np.float32), means, covariances)
    job = "mixture.em, " + ("batched" if n_candidates > 1 else "one candidate")
    return job, str(request.param), X, starts


def likelihood(values):
    return {"log-likelihood": float(np.median(values))}


def test_em(measure, work):
    job, case, *arrays = work
    X, starts = jax.device_put(arrays)

    def run():
        return mixture.em(starts, X, n_steps=N_STEPS, reg_covar=1e-6)

    measure(
        job, case, US, run, lambda result: likelihood(result[1][:, -1]), rounds=21, compiles=True
    )


def test_em_scikit_learn(measure, work):
    job, case, X, starts = work

    def fit(weights, means, covariances, n_steps=N_STEPS):
        given = {"means_init": means, "precisions_init": np.linalg.inv(covariances)}
        model = FromGivenStart(len(means), weights_init=weights, tol=0, max_iter=n_steps, **given)
        return model.fit(X).lower_bound_

    def run():
        return [fit(*start) for start in zip(*starts, strict=True)]

    with best_threads(lambda: fit(*(part[0] for part in starts), 1)):
        measure(job, case, "scikit-learn", run, likelihood, rounds=1)


def test_em_gmmx(measure, work):
    job, case, X, starts = work
    X = jnp.asarray(X)
    fitter = gmmx.EMFitter(max_iter=N_STEPS, tol=0)
    models = [
        gmmx.GaussianMixtureModelJax.from_squeezed(means, covariances, weights)
        for weights, means, covariances in zip(*starts, strict=True)
    ]

    def run():
        return [fitter.fit(x=X, gmm=model).log_likelihood for model in models]

    measure(job, case, "gmmx", run, likelihood, rounds=3, compiles=True)


@pytest.mark.parametrize("who", [US, "scikit-learn"])
def test_evaluate(measure, who):
    X, _ = blobs(2000, 2, 8)
    rng = np.random.default_rng(1)
    chromosomes = np.array([rng.choice(len(X), 16, replace=False) for _ in range(4096)])
    chromosomes[np.arange(16) >= rng.integers(2, 17, (4096, 1))] = -1
    job, case = "gakrem.evaluate", "4096 chromosomes, 2000 x 2"
    if who == US:

        def run():
            return gakrem.evaluate(X, chromosomes).log_likelihood[:, -1]

        measure(job, case, who, run, likelihood, compiles=True)
        return

    class FromRows(GaussianMixture):
        def _initialize_parameters(self, X, random_state, xp=None):
            labels = KMeans(len(self.rows), init=X[self.rows], max_iter=3, tol=0).fit(X).labels_
            self._initialize(X, np.eye(len(self.rows), dtype=X.dtype)[labels])

    def score(chromosome):
        model = FromRows(int(np.sum(chromosome >= 0)), tol=0, max_iter=5, reg_covar=1e-4)
        model.rows = chromosome[chromosome >= 0]
        return model.fit(X).lower_bound_

    with best_threads(lambda: [score(chromosome) for chromosome in chromosomes[:20]]):
        measure(job, case, who, lambda: list(map(score, chromosomes)), likelihood, rounds=1)
