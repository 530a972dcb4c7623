"""A mixture that goes on from earlier parameters: fitted, given, or assigned by hand."""

import numpy as np
import pytest
from sklearn import mixture as scikit
from sklearn.metrics import adjusted_rand_score

import jaxclust
from jaxclust import GaussianMixture
from tests.oracles import TYPES, blobs


@pytest.mark.parametrize("gap", [10, 100])
@pytest.mark.parametrize("n_absences", [1, 3])
@pytest.mark.parametrize("absent", range(3))
def test_a_warm_start_finds_a_cluster_that_comes_back(gap, n_absences, absent):
    X, truth = blobs(900, 2, 3, gap=gap)
    model = GaussianMixture(3, warm_start=True, random_state=0)
    first = model.fit_predict(X)
    for _ in range(n_absences):
        model.fit(X[truth != absent])
    np.testing.assert_allclose(model.fit(X).weights_, 1 / 3, atol=1e-3)
    assert adjusted_rand_score(truth, model.predict(X)) == 1
    assert gap == 10 or (model.predict(X) == first).all()


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag"])
@pytest.mark.parametrize("spread", [0.05, 1, 1e4])
@pytest.mark.parametrize("n_constant", [1, 3])
def test_a_column_that_is_constant_in_the_first_batches_only(covariance_type, spread, n_constant):
    rng, model = np.random.default_rng(0), GaussianMixture(2, covariance_type=covariance_type)
    sides = [rng.random(300) < share for share in (0.5, 0.2, 0.6, 0.5, 0.5)]
    batches = [
        np.c_[12 * side + rng.normal(size=300), 7 + (i >= n_constant) * rng.normal(0, spread, 300)]
        for i, side in enumerate(sides)
    ]
    for batch in batches:
        model.set_params(random_state=0).partial_fit(batch)
    X, side, order = np.vstack(batches), np.hstack(sides), np.argsort(model.means_[:, 0])
    groups = [X[~side], X[side]]
    errors = model.means_[order] - [group.mean(axis=0) for group in groups]
    np.testing.assert_allclose(errors / [1, spread], 0, atol=1e-3)
    if covariance_type == "diag":
        np.testing.assert_allclose(model.covariances_[order], [g.var(axis=0) for g in groups], 0.05)


@pytest.mark.parametrize("kind", [GaussianMixture(3), jaxclust.GAKREM(covariance_type="full")])
def test_a_column_that_was_constant_in_the_fit_does_not_decide_new_rows(kind):
    X, _ = blobs(600, 2, 3, gap=4)
    constant, moved = np.c_[X, np.full(600, 7.1)], np.c_[X, 1e3 * X[:, 0]]
    model = kind.set_params(random_state=0).fit(constant)
    np.testing.assert_allclose(model.predict_proba(moved), model.predict_proba(constant), atol=1e-5)


def test_many_batches_do_not_pile_up_the_ridge():
    X = np.random.default_rng(0).normal(size=(200, 40))
    model = GaussianMixture(1).fit(X)
    for _ in range(200):
        model.partial_fit(X)
    np.testing.assert_allclose(np.diag(model.covariances_[0]), X.var(axis=0), 2e-4)


def test_given_parameters_count_as_much_as_the_first_batch():
    model = GaussianMixture.from_parameters([0.5, 0.5], [[0.0], [50.0]], [[[1.0]], [[4.0]]])
    model.partial_fit([[0.0], [3.0]])
    # One row's worth at 0 with variance 1 joins the two rows, and one stays at 50.
    np.testing.assert_allclose(model.weights_, [0.75, 0.25], 1e-6)
    np.testing.assert_allclose(model.means_.ravel(), [1, 50], 1e-6)
    np.testing.assert_allclose(model.covariances_.ravel(), [7 / 3, 4], 1e-5)
    assert (model.n_samples_seen_, model.n_iter_) == (4, 1)


@pytest.mark.parametrize("covariance_type", TYPES)
@pytest.mark.parametrize("spreads", ["covariances_", "precisions_cholesky_"])
def test_attributes_that_were_assigned_by_hand(covariance_type, spreads, tmp_path):
    X, _ = blobs(300, 2, 3, gap=3)
    theirs = scikit.GaussianMixture(3, covariance_type=covariance_type, random_state=0).fit(X)
    ours = GaussianMixture(3, covariance_type=covariance_type)
    for name in ("weights_", "means_", spreads):
        setattr(ours, name, getattr(theirs, name).tolist())
    ours.save(tmp_path / "model")
    for model in (ours, jaxclust.load(tmp_path / "model")):
        np.testing.assert_allclose(model.predict_proba(X), theirs.predict_proba(X), atol=1e-4)
        assert model.bic(X) == pytest.approx(theirs.bic(X), abs=0.01)
        assert model.sample(5)[0].shape == (5, 2)
        with pytest.raises(ValueError, match="3 features"):
            model.predict(np.eye(3))
    assert ours.partial_fit(X).score(X) == pytest.approx(theirs.score(X), abs=0.01)
