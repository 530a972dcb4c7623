"""A default mixture with k given, on the tables that users bring, against scikit-learn's."""

import numpy as np
import pandas as pd
import pytest
from sklearn import mixture
from sklearn.metrics import adjusted_rand_score

from bench.peers.scikit import best_threads
from bench.report import US
from jaxclust import GaussianMixture

N_SEEDS = 9


def load(folder, name):
    """The numeric columns and the reference classes of a table in ``ordinary/``."""
    if name.endswith(".npz"):
        with np.load(folder / "ordinary" / name) as arrays:
            return arrays["X"].astype(float), arrays["y"]
    frame = pd.read_csv(folder / "ordinary" / name)
    labels = frame.pop("label").to_numpy()
    return frame.select_dtypes("number").to_numpy(float), labels


@pytest.mark.parametrize("who", [US, "scikit-learn"])
@pytest.mark.parametrize("name", ["docstrings.npz", "tissue.csv", "digits.csv", "wdbc.csv"])
def test_given_k(measure, pytestconfig, name, who):
    if (folder := pytestconfig.getoption("data")) is None:
        pytest.skip("needs --data")
    X, labels = load(folder, name)
    jittered = X + np.all(X % 1 == 0, axis=0) * np.random.default_rng(0).uniform(-0.5, 0.5, X.shape)

    def fit(seed=0):
        kind = GaussianMixture if who == US else mixture.GaussianMixture
        return kind(len(set(labels)), random_state=seed).fit(X)

    def describe(_):
        models = map(fit, range(N_SEEDS))
        each = [(adjusted_rand_score(labels, m.predict(X)), m.score(jittered)) for m in models]
        return dict(zip(("ARI", "jittered log-likelihood"), np.median(each, axis=0), strict=True))

    job = f"GaussianMixture(k), medians of {N_SEEDS} seeds"
    if who == US:
        measure(job, name, who, fit, describe, rounds=3, compiles=True)
        return
    with best_threads(fit):
        measure(job, name, who, fit, describe, rounds=3)
