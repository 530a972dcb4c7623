import io
import pickle
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics import adjusted_rand_score, homogeneity_score
from sklearn.mixture import GaussianMixture

from jaxclust import GAKREM, datasets
from tests.oracles import blobs, compilations, log_density, log_joint

FAITHFUL = datasets.load_faithful()
pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def fit(X, **options):
    return GAKREM(**{"random_state": 0} | options).fit(X)


@pytest.fixture(scope="module")
def model():
    return fit(FAITHFUL, covariance_type="full")


def test_old_faithful_has_two_full_components(model):
    assert (model.n_components_, model.converged_) == (2, True)
    assert 272 * model.log_likelihood_ == pytest.approx(-1130.26, abs=0.01)


def test_the_default_search_reaches_mclusts_best_on_old_faithful():
    assert fit(FAITHFUL).bic(FAITHFUL) <= 2314.4


def test_every_method_describes_the_returned_mixture(model):
    mixture = (model.weights_, model.means_, model.covariances_)
    density = log_density(mixture, FAITHFUL)
    shares = special.softmax(log_joint(mixture, FAITHFUL), axis=1)
    bic = 11 * np.log(272) - 2 * density.sum()
    np.testing.assert_allclose(model.score_samples(FAITHFUL), density, atol=1e-4)
    np.testing.assert_allclose(model.predict_proba(FAITHFUL), shares, atol=1e-5)
    np.testing.assert_array_equal(model.predict(FAITHFUL), shares.argmax(1))
    np.testing.assert_array_equal(model.labels_, shares.argmax(1))
    assert model.score(FAITHFUL) == pytest.approx(density.mean(), abs=1e-5)
    assert [model.bic(FAITHFUL), model.criterion_] == pytest.approx([bic, bic], abs=0.01)
    assert model.aic(FAITHFUL) == pytest.approx(22 - 2 * density.sum(), abs=0.01)
    assert model.icl(FAITHFUL) == pytest.approx(bic - 2 * np.log(shares.max(1)).sum(), abs=0.01)


def test_the_scores_for_each_k_and_the_history_are_there_to_see(model):
    scores = pd.DataFrame(model.scores_).set_index("n_components")
    assert 272 * scores.log_likelihood[1] == pytest.approx(-1289.80, abs=0.01)
    assert scores.score.idxmin() == 2
    assert len(scores) > 10
    assert len(pd.DataFrame(model.history_)) == model.n_iter_


def test_samples_follow_their_components(model):
    rows, labels = model.sample(20_000)
    assert labels.mean() == pytest.approx(model.weights_[1], abs=0.02)
    np.testing.assert_allclose(rows[labels == 1].mean(0), model.means_[1], rtol=0.01)
    np.testing.assert_allclose(np.cov(rows[labels == 1].T), model.covariances_[1], rtol=0.1)


def test_the_same_seed_gives_the_same_result_and_it_pickles(model):
    again = pickle.loads(pickle.dumps(fit(FAITHFUL, covariance_type="full")))
    np.testing.assert_array_equal(again.covariances_, model.covariances_)
    np.testing.assert_array_equal(again.scores_["score"], model.scores_["score"])


def test_a_second_table_of_similar_size_compiles_nothing():
    fit(FAITHFUL).predict_proba(FAITHFUL)
    X, _ = blobs(411, 2, 6)
    with compilations() as compiled:
        assert len(fit(X, random_state=1).predict_proba(X)) == 411
    assert not compiled


@settings(max_examples=10)
@given(st.integers(0, 999), st.integers(1, 7), st.integers(-8, 8), st.sampled_from([0, 1e4, -1e9]))
def test_finds_the_clusters_whatever_the_shift_and_scale(seed, k, power, shift):
    X, labels = blobs(100 * k, 2, k, seed)
    plain, moved = fit(X), fit((X + shift) * 10.0**power)
    means = [X[labels == j].mean(0) for j in range(k)]
    assert plain.bic(X) < GaussianMixture(k, means_init=means, tol=1e-6).fit(X).bic(X) + 0.1
    assert homogeneity_score(labels, plain.labels_) > 0.99
    assert adjusted_rand_score(plain.labels_, moved.labels_) == 1
    assert moved.covariance_type_ == plain.covariance_type_


@pytest.mark.parametrize(
    ("covariance_type", "roots"),
    [
        ("VII", [np.eye(2), 2 * np.eye(2), 0.4 * np.eye(2)]),
        ("EEE", [[[2, 1.5], [0, 0.5]]] * 3),
        ("VVI", [np.diag([3, 0.5]), np.diag([0.3, 1]), np.diag([2, 2])]),
        ("EEV", [[[2, 1.5], [0, 0.5]], [[2, -1.5], [0, 0.5]], [[1.5, 2], [0.5, 0]]]),
        ("VEE", [np.array([[2, 1.5], [0, 0.5]]) * size for size in (0.3, 1, 2)]),
        ("VVV", [[[2, 1.5], [0, 0.5]], [[1, -2], [0, 0.2]], np.diag([3, 1])]),
    ],
)
def test_the_covariance_type_evolves_with_k(covariance_type, roots):
    rng = np.random.default_rng(0)
    X = np.concatenate([rng.normal(size=(300, 2)) @ root + 20 * j for j, root in enumerate(roots)])
    found = fit(X)
    assert (found.n_components_, found.covariance_type_) == (3, covariance_type)


def test_axis_aligned_searches_still_give_matrices():
    X, labels = blobs(400, 3, 4, gap=20)
    found = fit(X, covariance_type=["diag", "spherical"], max_components=6, criterion="icl")
    assert adjusted_rand_score(labels, found.labels_) == 1
    assert found.covariances_.shape == (4, 3, 3)
    assert found.criterion_ == pytest.approx(found.icl(X), abs=0.02)


def test_a_weight_is_a_repeat():
    weights = np.random.default_rng(0).integers(0, 3, 272)
    repeated = fit(np.repeat(FAITHFUL, weights, axis=0), covariance_type="full")
    weighted = GAKREM(covariance_type="full", random_state=0).fit(FAITHFUL, sample_weight=weights)
    assert weighted.criterion_ == pytest.approx(repeated.criterion_, abs=0.05)


def test_missing_cells_hide_no_cluster_and_every_score_is_of_the_observed_ones():
    X, labels = blobs(600, 3, 4, gap=12)
    gappy = np.where(np.random.default_rng(0).random(X.shape) < 0.15, np.nan, X * [1, 50, 0.1])
    found = fit(gappy, covariance_type=["full", "tied"])
    is_whole = ~np.isnan(gappy).any(1)
    assert adjusted_rand_score(labels[is_whole], found.labels_[is_whole]) == 1
    assert found.criterion_ == pytest.approx(found.bic(gappy), abs=0.05)


def test_a_function_can_be_the_criterion():
    def prefers_four(summary):
        return 100 * abs(summary.n_components - 4) - summary.log_likelihood

    found = fit(FAITHFUL, covariance_type="full", criterion=prefers_four)
    assert found.n_components_ == 4
    assert found.criterion_ == pytest.approx(-found.score(FAITHFUL), abs=1e-4)


def test_the_published_algorithm_finds_old_faithfuls_two():
    found = GAKREM.as_published(random_state=0).fit(FAITHFUL)
    assert found.n_components_ == found.scores_["n_components"].min() == 2
    assert found.criterion_ == pytest.approx(np.log(2) + 1130.26 / 272, abs=1e-4)


def test_the_range_widens_and_a_users_cap_warns():
    X, labels = blobs(1000, 2, 20)
    found = fit(X, covariance_type="full")
    assert (found.n_components_, found.max_components_) == (20, 32)
    assert adjusted_rand_score(labels, found.labels_) > 0.99
    with pytest.warns(ConvergenceWarning, match="max_components=16"):
        assert fit(X, covariance_type="full", max_components=16).n_components_ == 16


def test_max_time_cuts_the_search_short_and_the_score_is_still_real():
    X, _ = blobs(1000, 2, 12)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        found = fit(X, max_time=1e-6)
    assert found.n_iter_ == 2
    assert found.criterion_ == pytest.approx(found.bic(X), abs=0.5)


def test_the_progress_bar_shows_only_when_it_should(monkeypatch):
    monkeypatch.setattr(sys, "stderr", io.StringIO())
    fit(FAITHFUL)
    assert not sys.stderr.getvalue()
    fit(FAITHFUL, progress=True)
    assert "generations" in sys.stderr.getvalue()


NOISE = np.random.default_rng(0).normal(size=(500, 2))


@pytest.mark.parametrize("covariance_type", ["full", "auto"])
@pytest.mark.parametrize(
    ("X", "k"),
    [
        pytest.param(NOISE, 1, id="one Gaussian"),
        pytest.param(np.round(2 * NOISE), 1, id="rounded"),
        pytest.param(np.concatenate([NOISE, np.tile(NOISE[0], (6, 1))]), 1, id="a repeated row"),
        pytest.param(NOISE * [1, 0], 1, id="a constant column"),
        pytest.param(NOISE[:, [0, 0]] * [1, 3], 1, id="collinear"),
        pytest.param(np.ones((50, 2)), 1, id="all equal"),
        pytest.param(NOISE[:2], 1, id="two rows"),
        pytest.param(
            np.concatenate([NOISE, NOISE[:80] * 1e-3 + 0.5]), 2, id="a real tight cluster"
        ),
    ],
)
def test_a_collapsed_component_never_wins(X, k, covariance_type):
    found = fit(X, covariance_type=covariance_type)
    assert found.n_components_ == k
    assert np.isfinite(found.score_samples(X)).all()


@pytest.mark.parametrize(
    ("X", "options", "cause"),
    [
        ([[1.0, np.nan], [3, np.nan]], {}, "Column 1.*NaN in every row"),
        ([[np.inf, 2], [3, 4]], {}, "infinity at row 0"),
        (np.empty((0, 2)), {}, "empty"),
        ([["a", "b"], ["c", "d"]], {}, "text"),
        (pd.DataFrame({"a": [1, 2], "b": ["x", "y"]}), {}, "text"),
        (np.eye(2), {"min_components": 3}, "2 rows.*fewer than min_components=3"),
        (np.eye(3), {"min_components": 3, "max_components": 2}, "max_components.*at least 3"),
        (np.eye(3), {"covariance_type": "round"}, "covariance_type must be"),
        (np.eye(3), {"criterion": "best"}, "criterion must be"),
        (np.eye(3), {"max_time": 0}, "max_time must be"),
    ],
)
def test_bad_input_is_named_before_any_device_work(X, options, cause):
    with compilations() as compiled, pytest.raises(ValueError, match=cause):
        fit(X, **options)
    assert not compiled


def test_predicting_needs_a_fit_and_its_columns(model):
    with pytest.raises(NotFittedError):
        GAKREM().predict(FAITHFUL)
    with pytest.raises(ValueError, match="3 features"):
        model.predict(np.eye(3))
