import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

from jaxclust import Status, datasets, mixture
from tests.oracles import TYPES, log_density, log_joint

KEY = jax.random.key(0)


@pytest.mark.parametrize("covariance_type", TYPES)
def test_reaches_scikit_learns_best_and_reports_its_real_score(covariance_type):
    X = datasets.load_faithful()
    result = mixture.fit(KEY, X, 2, covariance_type=covariance_type)
    peer = GaussianMixture(2, covariance_type=covariance_type, n_init=5, tol=1e-8, random_state=0)
    assert result.status == Status.CONVERGED
    assert result.log_likelihood == pytest.approx(peer.fit(X).score(X), abs=1e-4)
    assert result.log_likelihood == pytest.approx(log_density(result.mixture, X).mean(), abs=1e-5)


def test_whitened_starts_part_long_parallel_clusters():
    rng = np.random.default_rng(0)
    labels = np.arange(272) % 2
    along, across = rng.normal(0, 30, 272), rng.normal(8 * labels, 1)
    X = np.column_stack([along + across, along - across])
    found = log_joint(mixture.fit(KEY, X, 2).mixture, X).argmax(1)
    assert adjusted_rand_score(labels, found) == 1


def test_the_status_tells_of_too_few_steps_and_of_nan_on_the_device():
    X = np.random.default_rng(0).normal(size=(272, 2))
    assert mixture.fit(KEY, X, 2, max_steps=5).status == Status.UNFINISHED
    assert mixture.fit(KEY, jnp.asarray(X).at[5, 0].set(jnp.nan), 2).status == Status.NOT_FINITE
