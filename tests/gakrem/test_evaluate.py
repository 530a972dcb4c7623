import numpy as np
import pytest
from scipy.spatial.distance import cdist

from jaxclust import datasets, gakrem
from tests.oracles import log_density, log_joint

X = datasets.load_faithful() + np.random.default_rng(0).normal(0, 0.01, (272, 2))


def textbook_curve(chromosome):
    """Three Lloyd steps, then the log-likelihood after each of five M-steps."""
    centers = X[chromosome]
    for _ in range(4):
        shares = np.eye(len(centers))[cdist(X, centers).argmin(1)]
        centers = shares.T @ X / shares.sum(0)[:, None]
    curve = []
    for _ in range(5):
        covariances = [np.cov(X.T, aweights=share, bias=True) for share in shares.T]
        model = (shares.mean(0), shares.T @ X / shares.sum(0)[:, None], covariances)
        shares = np.exp(log_joint(model, X) - log_density(model, X)[:, None])
        curve.append(log_density(model, X).mean())
    return curve


def test_fitness_is_the_papers_extrapolation_of_textbook_steps():
    chromosomes = np.array([[5, -1, -1], [0, -1, 1], [3, 4, 10], [-1, -1, -1]])
    result = gakrem.evaluate(X, chromosomes, criterion="log_k")
    for i, chromosome in enumerate(chromosomes[:3]):
        genes = chromosome[chromosome >= 0]
        curve = textbook_curve(genes)
        foreseen = np.polyval(np.polyfit(np.log(np.arange(1, 6)), curve, 1), np.log(20))
        np.testing.assert_allclose(result.log_likelihood[i], curve, atol=1e-4)
        assert result.fitness[i] == pytest.approx(foreseen - np.log(len(genes)), abs=1e-4)
        own = [part[i] for part in result.mixture]
        assert log_density(own, X).mean() == pytest.approx(curve[-1], abs=1e-4)
    assert result.fitness[3] == -np.inf


def test_thousands_score_as_they_would_in_another_order():
    chromosomes = np.random.default_rng(0).integers(-1, 272, (2049, 3))
    forward = np.asarray(gakrem.evaluate(X, chromosomes).fitness)
    np.testing.assert_allclose(gakrem.evaluate(X, chromosomes[::-1]).fitness[::-1], forward, 1e-4)
    assert np.isfinite(forward).mean() > 0.99


@pytest.mark.parametrize("chromosomes", [[[272]], [[-2]], [[0.5]], [0, 1]])
def test_refuses_what_is_not_row_indices(chromosomes):
    with pytest.raises(ValueError, match="chromosomes must be"):
        gakrem.evaluate(X, chromosomes)
