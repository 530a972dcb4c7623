"""Where GAKREM compares different k, a recorded value stands for an interval."""

import jax
import numpy as np
import pytest
from scipy import special
from sklearn.metrics import adjusted_rand_score

from jaxclust import GAKREM, gakrem
from jaxclust.core import tiling
from jaxclust.core.backend import CPU
from jaxclust.data.tables import Tile
from jaxclust.mixture import Mixture, families, steps
from jaxclust.mixture.covariance import cholesky
from tests.oracles import blobs, log_density, log_joint

N_ROWS = 900
RNG = np.random.default_rng(0)
BLOBS, SIDES = blobs(N_ROWS, 2, 2, gap=6)
COIN, ZEROS = RNG.integers(2, size=N_ROWS), RNG.random(N_ROWS) < 0.4
NOISE = RNG.normal(size=(N_ROWS, 3))
TABLES = {
    "0 or 100": (np.c_[100 * COIN, NOISE[:, :2]], COIN),
    "an unrelated coin": (np.c_[BLOBS, COIN], SIDES),
    "an unrelated sign": (np.c_[BLOBS, 2 * COIN - 1], SIDES),
    "an unrelated flag": (np.c_[BLOBS, RNG.random(N_ROWS) < 0.05], SIDES),
    "an unrelated standardised flag": (np.c_[BLOBS, (RNG.random(N_ROWS) < 0.1) / 0.3], SIDES),
    "an unrelated rating": (np.c_[BLOBS, RNG.binomial(4, 0.5, N_ROWS)], SIDES),
    "unrelated one-hot columns": (np.c_[NOISE[:, 0] + 7 * SIDES, COIN, 1 - COIN], SIDES),
    "rounded to its spread": (np.round(NOISE), 0 * SIDES),
    "exact zeros": (np.c_[np.where(ZEROS, 0, 50 + 15 * NOISE[:, 2]), NOISE[:, :2]], ZEROS),
}


@pytest.mark.parametrize("kind", TABLES)
def test_ties_make_a_cluster_only_where_they_stand_apart(kind):
    X, truth = TABLES[kind]
    model = GAKREM(random_state=0).fit(X)
    assert model.n_components_ == len(set(truth))
    assert adjusted_rand_score(truth, model.labels_) > 0.95
    assert model.log_likelihood_ == pytest.approx(log_density(model.mixture_, X).mean(), abs=1e-3)
    assert model.scores_["score"].min() == pytest.approx(model.criterion_, abs=0.01)


@pytest.mark.parametrize("share", [0.02, 0.04, 0.3])
def test_no_spread_is_wider_than_its_column(share):
    X = np.c_[BLOBS, np.where(NOISE[:, 0] < special.ndtri(share), 0, 3 + NOISE[:, 1])]
    model = GAKREM(max_components=16, random_state=0).fit(X)
    assert (np.sqrt(model.mixture_.variances) < np.ptp(X, axis=0)).all()


@pytest.mark.parametrize("X", [np.repeat(BLOBS[:90], 10, axis=0), np.round(BLOBS / 2)])
def test_no_score_is_below_the_winners(X):
    model = GAKREM(covariance_type="full", random_state=0).fit(X)
    assert model.criterion_ == pytest.approx(model.bic(X), abs=0.02)
    assert model.scores_["n_components"][model.scores_["score"].argmin()] == model.n_components_
    assert model.history_["score"].min() > model.criterion_ - 0.02
    found = gakrem.fit(jax.random.key(0), X, max_components=8, covariance_type="full")
    assert np.nanmin(np.asarray(found.table.score)) == pytest.approx(float(found.score), abs=0.02)


@pytest.mark.parametrize("exact", [False, True])
def test_the_e_step_weighs_components_by_their_expected_log_density(exact):
    X, rounding = np.round(BLOBS - 3), np.float32([0.1, 0.3])
    covariances = np.array([[[1, 0.5], [0.5, 1]], [[0.3, 0], [0, 9]]])
    parameters = ([0.3, 0.7], [[-3.0, -3], [-2, 1]], covariances)
    logits = log_joint(parameters, X)
    expected = logits - np.einsum("kii,i->k", np.linalg.inv(covariances), rounding) / 2

    @jax.jit
    def run(block, X):
        rows = tiling.tile(Tile(X, jax.numpy.ones(len(X))), tiling.Plan(CPU, 128))
        return steps.e_step(families.of("full"), cholesky.prepare(block), rows, rounding, exact)

    block = Mixture(*(np.float32(part)[None] for part in parameters))
    found, plain = run(block, np.float32(X)), special.logsumexp(logits, axis=1).mean()
    assert found.log_likelihood[0] == pytest.approx(plain, abs=1e-5)
    assert found.penalty[0] == pytest.approx(
        plain - special.logsumexp(expected, 1).mean(), abs=1e-5
    )
    shares = special.softmax(expected, axis=1)
    np.testing.assert_allclose(
        found.statistics.means[0], shares.T @ X / shares.sum(0)[:, None], 1e-4
    )
