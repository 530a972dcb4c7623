"""The experiments of Nguyen and Cios (2008), on generated mixtures."""

import jax
import numpy as np
import pytest

from bench.report import US
from bench.tables import separated
from jaxclust import GAKREM, GaussianMixture, KMeans, mixture

N_SETS = N_SEEDS = 100
MAX_K, PADDED_ROWS = 12, 1024


def lcv(X, seed):
    padded = np.pad(X, [(0, PADDED_ROWS - len(X)), (0, 0)])
    options = {"max_components": MAX_K, "weights": np.arange(PADDED_ROWS) < len(X)}
    return int(mixture.cross_validate(jax.random.key(seed), padded, **options).n_components)


def searching(make, **options):
    return lambda X, seed: make(random_state=seed, **options).fit(X).n_components_


CHOOSERS = {
    "default": searching(GAKREM),
    "ICL": searching(GAKREM, criterion="icl"),
    "full covariances": searching(GAKREM, covariance_type="full"),
    "published, k from 1": searching(GAKREM.as_published, min_components=1, max_components=MAX_K),
    "published, k from 2": searching(GAKREM.as_published, max_components=MAX_K),
    "LCV": lcv,
}


@pytest.mark.parametrize("method", CHOOSERS)
@pytest.mark.parametrize("separation", [6, 3])
def test_finding_k(measure, separation, method):
    def run():
        sizes = 2 + np.arange(N_SETS) % 8
        found = [CHOOSERS[method](separated(k, separation, i)[0], i) for i, k in enumerate(sizes)]
        return {"true k": sum(found == sizes), "too few": sum(found < sizes)}

    job = f"Finding k in {N_SETS} sets, with any compilation"
    measure(job, f"separation {separation}, {method}", US, run, dict, rounds=1)


def kmeans_likelihood(X, k, seed):
    """That of the mixture with the clusters' own weights, means and covariances."""
    labels = KMeans(k, init="random", n_init=1, patience=0, random_state=seed).fit(X).labels_
    parts = [X[labels == j] for j in np.unique(labels)]
    covariances = [np.cov(part.T, bias=True) + 1e-6 * np.eye(X.shape[1]) for part in parts]
    weights = [len(part) / len(X) for part in parts]
    return GaussianMixture.from_parameters(weights, [p.mean(0) for p in parts], covariances).score(
        X
    )


@pytest.mark.parametrize("k", range(2, 10))
def test_spread(measure, k):
    X, _ = separated(k, 6, seed=1000 + k)

    def gakrem(seed):
        options = {"max_components": MAX_K, "covariance_type": "full", "random_state": seed}
        return GAKREM(**options).fit(X).log_likelihood_

    def em(seed):
        options = {"n_init": 1, "init_params": "random_from_data", "random_state": seed}
        return GaussianMixture(k, **options).fit(X).lower_bound_

    def run():
        methods = {"GAKREM": gakrem, "EM": em, "k-means": lambda s: kmeans_likelihood(X, k, s)}
        scores = {name: list(map(method, range(N_SEEDS))) for name, method in methods.items()}
        return {name: f"{np.mean(its):.3f} ± {np.std(its):.3f}" for name, its in scores.items()}

    measure(f"Mean log-likelihood over {N_SEEDS} seeds", f"k = {k}", US, run, dict, rounds=1)
