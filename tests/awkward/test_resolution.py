"""Clusters that are too tight or too flat for float32, and columns that a cluster never has."""

import jax
import numpy as np
import pandas as pd
import pytest
import sklearn.mixture
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score

import jaxclust
from jaxclust import GAKREM, DirectedSegmentation, GaussianMixture, KMeans, mixture
from tests.oracles import blobs, log_density

TIMESTAMP = 1.7e9


def bursts(times, sizes):
    truth = np.repeat(np.arange(len(times)), sizes)
    rng = np.random.default_rng(0)
    truth = rng.permutation(truth)
    return (TIMESTAMP + np.array(times)[truth] + rng.normal(size=len(truth)))[:, None], truth


@pytest.mark.parametrize(
    "kind", [GaussianMixture(3), GAKREM(covariance_type="full"), KMeans(3)], ids=repr
)
@pytest.mark.parametrize(
    ("times", "sizes"),
    [
        ((0, 20, 3e8), (300, 300, 320)),
        ((0, 20, 3e8), (100, 100, 700)),
        ((0, 3e8, 6e8), (300, 300, 300)),
        ((0, 20, 3e8), (490, 490, 20)),
    ],
)
def test_bursts_of_a_second_that_lie_years_apart(kind, times, sizes, tmp_path):
    X, truth = bursts(times, sizes)
    clone(kind).set_params(random_state=0).fit(X).save(tmp_path / "model")
    model, variances = jaxclust.load(tmp_path / "model"), [X[truth == j].var() for j in range(3)]
    assert adjusted_rand_score(truth, model.predict(X)) == 1
    if isinstance(model, KMeans):
        assert [model.inertia_, -model.score(X)] == pytest.approx([np.dot(sizes, variances)] * 2)
    else:
        order = np.argsort(model.means_[:, 0])
        np.testing.assert_allclose(model.covariances_[order].ravel(), variances, 1e-3)
        np.testing.assert_allclose(model.score_samples(X), log_density(model.mixture_, X), 0, 1e-4)
    assert not jax.config.jax_enable_x64


def test_regions_part_bursts_and_so_do_streams():
    X, truth = bursts((0, 20, 3e8, 3e8 + 20), [200] * 4)
    assert DirectedSegmentation(random_state=0).fit(X, truth).score(X, truth) == 1
    with sklearn.config_context(working_memory=0.01):
        model = KMeans(4, random_state=0).fit(np.split(X, 4))
    assert adjusted_rand_score(truth, model.labels_) == 1


def test_given_parameters_tell_how_fine_a_prediction_has_to_be():
    X, truth = bursts((0, 20, 3e8), (100, 100, 700))
    means = TIMESTAMP + np.array([[0], [20], [3e8]])
    model = GaussianMixture.from_parameters([0.1, 0.1, 0.8], means, np.ones((3, 1, 1)))
    np.testing.assert_array_equal(model.predict(X), truth)
    drawn, labels = model.set_params(random_state=0).sample(3000)
    assert np.std(drawn - means[labels]) == pytest.approx(1, abs=0.05)


def test_a_charge_that_is_its_minutes_rounded_to_a_cent():
    X, truth = blobs(900, 2, 3, gap=4)
    X = np.c_[50 * X, np.round(0.17 * 50 * X[:, 0], 2)]
    ours = GaussianMixture(3, random_state=0).fit(X)
    start = [X[truth == j].mean(axis=0) for j in range(3)]
    theirs = sklearn.mixture.GaussianMixture(3, means_init=start, tol=1e-7, reg_covar=0).fit(X)
    assert [ours.lower_bound_, ours.score(X)] == pytest.approx([theirs.score(X)] * 2, abs=1e-4)


def test_an_ordinary_table_stays_in_float32():
    X = blobs(900, 2, 3)[0]
    for rows in (X * [1, 1e6] + [TIMESTAMP, 0], np.round(X), np.vstack([X, [1e9, 0]])):
        assert not GaussianMixture(3, random_state=0).fit(rows).needs_float64_
    assert not GaussianMixture(3, random_state=0).fit(np.c_[X, X.sum(axis=1)]).needs_float64_


FLAT = mixture.Mixture([1.0], [[0.0, 5.0]], [[[1, 1 - 1e-9], [1 - 1e-9, 1]]])


def test_a_correlation_of_almost_one():
    drawn = GaussianMixture.from_parameters(*FLAT, random_state=0).sample(4000)[0]
    assert np.var(drawn, axis=0) == pytest.approx([1, 1], abs=0.1)
    assert np.var(np.diff(drawn)) == pytest.approx(2e-9, rel=0.1)
    given = GaussianMixture.from_parameters(*FLAT).condition({0: 1.0})
    assert [given.means_.item(), given.covariances_.item()] == pytest.approx([6, 2e-9], rel=1e-4)


def test_the_functions_keep_a_singular_covariance_finite():
    drawn = np.asarray(mixture.sample(jax.random.key(0), FLAT, 4000))
    assert np.var(drawn, axis=0) == pytest.approx([1, 1], abs=0.1)
    assert np.abs(np.diff(drawn) - 5).max() < 0.01
    given = mixture.condition(FLAT, [0], [1.0])
    assert given.means.item() == pytest.approx(6, abs=1e-4)
    assert 0 < given.covariances.item() < 1e-5
    again = mixture.constrain(mixture.unconstrain(FLAT))
    np.testing.assert_allclose(again.covariances, 1, 1e-5)


def never_observed(n_strays):
    """Three clusters in the first column. The last has the second column only in its strays."""
    rng, truth = np.random.default_rng(0), np.arange(600) % 3
    X = np.c_[12 * truth, 20 * truth] + rng.normal(size=(600, 2))
    X[np.flatnonzero(truth == 2)[n_strays:], 1] = np.nan
    return X, truth


@pytest.mark.parametrize("n_strays", [0, 1])
@pytest.mark.parametrize(
    "kind",
    [
        GaussianMixture(3),
        GaussianMixture(3, covariance_type="diag"),
        GAKREM(covariance_type="diag"),
    ],
    ids=repr,
)
def test_a_column_that_one_cluster_never_has(kind, n_strays):
    X, truth = never_observed(n_strays)
    frame = pd.DataFrame(X, columns=["age", "wage"])
    with pytest.warns(UserWarning, match="observed for column 'wage' in component"):
        model = clone(kind).set_params(random_state=0).fit(frame)
    last = np.argmax(model.means_[:, 0])
    assert adjusted_rand_score(truth, model.predict(frame)) > 0.99
    assert model.converged_
    variances = np.asarray(model.mixture_.variances)
    assert variances[last, 1] == pytest.approx(np.nanvar(X[:, 1]), rel=0.01)
    np.testing.assert_allclose(model.impute(frame)[np.isnan(X)], np.nanmean(X[:, 1]), 0.01)
    np.testing.assert_allclose(np.delete(variances, last, axis=0), 1, 0.25)


def test_a_shared_covariance_is_not_widened_by_what_one_cluster_lacks():
    X, _ = never_observed(0)
    found = mixture.fit(jax.random.key(0), X, 3, covariance_type="tied", observed=~np.isnan(X))
    means = np.asarray(found.mixture.means)
    assert means[np.argmax(means[:, 0]), 1] == pytest.approx(np.nanmean(X[:, 1]), rel=0.01)
    np.testing.assert_allclose(found.mixture.variances, 1, 0.15)
