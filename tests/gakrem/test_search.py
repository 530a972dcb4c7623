import jax
import numpy as np
import pytest

from jaxclust import Status, gakrem
from tests.oracles import blobs, log_density


def test_the_pure_search_runs_under_jit_and_reports_real_scores():
    X, _ = blobs(513, 3, 5)
    search = jax.jit(lambda key, X: gakrem.fit(key, X, max_components=8, covariance_type="full"))
    result = search(jax.random.key(0), X)
    likelihood = log_density(result.mixture, X).mean()
    assert (result.n_components, result.status) == (5, Status.CONVERGED)
    assert result.mixture.weights[5:].tolist() == [0, 0, 0]
    assert result.log_likelihood == pytest.approx(likelihood, abs=1e-5)
    assert result.score == pytest.approx(49 * np.log(513) - 2 * 513 * likelihood, abs=0.02)
    assert result.table.score[0, 4] == np.nanmin(result.table.score) == result.score
    history = np.asarray(result.history.score)[: result.n_generations]
    assert np.diff(history).max() < 0.02
