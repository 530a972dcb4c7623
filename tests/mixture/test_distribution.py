import jax
import numpy as np
import pytest
from scipy import special

from jaxclust import mixture
from tests.oracles import as_matrices, log_density, log_joint

FULL = mixture.Mixture(
    np.array([0.3, 0, 0.7]),
    np.array([[0, 1.0], [9, 9], [4, -2]]),
    np.array([[[2, 0.9], [0.9, 1]], np.zeros((2, 2)), [[1, -0.2], [-0.2, 3]]]),
)
DIAGONAL = FULL._replace(covariances=np.array([[2, 1.0], [0, 0], [1, 3]]))
both = pytest.mark.parametrize("model", [FULL, DIAGONAL])


@both
def test_densities_and_responsibilities_match_scipy(model):
    X = np.random.default_rng(0).normal(0, 8, (1025, 2))
    np.testing.assert_allclose(mixture.log_prob(model, X), log_density(model, X), rtol=1e-5)
    expected = special.softmax(log_joint(model, X), axis=1)
    np.testing.assert_allclose(mixture.responsibilities(model, X), expected, atol=1e-4)


@both
def test_samples_have_the_mixtures_moments(model):
    rows = np.asarray(mixture.sample(jax.random.key(0), model, 100_000), float)
    mean = model.weights @ model.means
    seconds = as_matrices(model.covariances, model.means) + [
        np.outer(m, m) for m in model.means - mean
    ]
    np.testing.assert_allclose(rows.mean(0), mean, atol=0.03)
    np.testing.assert_allclose(np.cov(rows.T), np.tensordot(model.weights, seconds, 1), atol=0.06)
