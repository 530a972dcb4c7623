"""Awkward tables through every estimator, under default settings."""

import copy
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from jaxclust import GAKREM, DirectedSegmentation, GaussianMixture, KMeans
from tests.oracles import blobs

X, Y = blobs(600, 2, 3)
MIXTURES = {
    "GAKREM": GAKREM(),
    "GAKREM full": GAKREM(covariance_type="full"),
    "full": GaussianMixture(3),
    "diag": GaussianMixture(3, covariance_type="diag"),
}
CLUSTERERS = MIXTURES | {
    "KMeans": KMeans(3),
    "spheres": GaussianMixture(3, covariance_type="spherical"),
}
MODELS = CLUSTERERS | {"regions": DirectedSegmentation()}
SEARCHES = ["GAKREM", "GAKREM full"]


def fit(name, rows, y=Y, weights=None, **options):
    model = clone(MODELS[name]).set_params(random_state=0, **options)
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        return model.fit(rows, y if name == "regions" else None, sample_weight=weights)


def agreement(name, rows, truth=Y, **options):
    return adjusted_rand_score(truth, fit(name, rows, truth, **options).predict(rows))


def noise(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(("scale", "shift"), [(1e-8, 0), (1e8, 0), (1, 1e9), (1e-60, 0), (1e60, 0)])
def test_units(name, scale, shift):
    moved, plain = fit(name, X * scale + shift), fit(name, X)
    assert adjusted_rand_score(plain.predict(X), moved.predict(X * scale + shift)) == 1
    if name != "regions":
        field = "cluster_centers_" if name == "KMeans" else "means_"
        found, expected = (np.sort(getattr(model, field), axis=0) for model in (moved, plain))
        np.testing.assert_allclose((found - shift) / scale, expected, atol=1e-3)


@pytest.mark.parametrize("name", [*MIXTURES, "regions"])
def test_each_column_s_own_scale(name):
    scaled = X * [1e-12, 1e12]
    model = fit(name, scaled)
    assert adjusted_rand_score(Y, model.predict(scaled)) == 1
    if name != "regions":
        # Of the models that GAKREM chooses from, some depend on the units, and may fit better.
        plain = fit(name, X)
        same = fit(name, scaled, covariance_type=plain.covariance_type_)
        assert same.score(scaled) == pytest.approx(plain.score(X), abs=1e-4)
        assert model.bic(scaled) < plain.bic(X) + 0.1


def test_spheres_stay_round_beside_a_tiny_column():
    model = fit("spheres", X * [1e-12, 1], n_components=2)
    np.testing.assert_allclose(model.covariances_, 0.5, atol=0.3)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("far", [1e3, 1e6, 1e12])
def test_one_far_outlier_leaves_the_rest_alone(name, far):
    rows, size = np.vstack([X, [far, -far]]), {"KMeans": "n_clusters"}.get(name, "n_components")
    options = {} if name in (*SEARCHES, "regions") else {size: 4}
    model = fit(name, rows, np.r_[Y, 0], **options)
    assert adjusted_rand_score(Y, model.predict(X)) > 0.99


def test_a_fill_value_is_named():
    with pytest.raises(ValueError, match=r"9.96921e\+36 in column 1"):
        fit("KMeans", np.vstack([X, [0, 9.96921e36]]))


TIES = {
    "rounded": np.round(X),
    "coarse": np.round(X / 2).astype(int),
    "thrice": np.tile(X[:200], (3, 1)),
    "tenfold": np.repeat(X[:99], 10, axis=0),
    "one row often": np.vstack([X[:540], np.tile(X[:3], (20, 1))]),
}


@pytest.mark.parametrize("name", SEARCHES)
@pytest.mark.parametrize("kind", TIES)
def test_no_spike_wins(name, kind):
    model = fit(name, TIES[kind])
    assert np.linalg.eigvalsh(model.covariances_).min() > 0.02
    assert model.n_components_ == 3


@pytest.mark.parametrize("name", SEARCHES)
def test_a_real_tight_cluster_is_found(name):
    model = fit(name, np.vstack([X, 1e-3 * noise(0, 40, 2) + [1, 1]]))
    assert model.n_components_ == 4
    assert np.linalg.eigvalsh(model.covariances_).min() == pytest.approx(1e-6, rel=0.6)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    "extra", [[0, 0], [1, 0], [0.3, -1.7]], ids=["constant", "copy", "collinear"]
)
def test_a_column_that_adds_nothing(name, extra):
    assert agreement(name, np.c_[X, X @ extra + 0.1]) > 0.99


@pytest.mark.parametrize("name", MODELS)
def test_more_columns_than_rows_and_one_column(name):
    truth = np.arange(18) % 3
    wide = noise(0, 18, 20) + 8 * noise(1, 3, 20)[truth]
    assert np.isfinite(fit(name, wide, truth).score(wide, truth))
    assert agreement(name, wide, truth) == 1
    assert agreement(name, noise(0, 600, 1) + 12 * Y[:, None]) == 1


@pytest.mark.parametrize("name", CLUSTERERS)
def test_too_few_distinct_rows(name):
    for rows, n_distinct in ((np.full((30, 2), 7.1), 1), (np.tile(X[:2], (15, 1)), 2), (X[:3], 3)):
        with warnings.catch_warnings(record=True, action="always") as caught:
            model = fit(name, rows)
        assert np.isfinite(model.score(rows))
        if name in SEARCHES:
            assert model.n_components_ <= n_distinct
        else:
            assert len(set(model.predict(rows))) == n_distinct
            named = [
                w
                for w in caught
                if w.category is ConvergenceWarning and f" {n_distinct} distinct" in str(w.message)
            ]
            assert len(named) == (n_distinct < 3)


@pytest.mark.parametrize("name", SEARCHES)
@pytest.mark.parametrize("seed", range(4))
def test_one_gaussian_is_one_cluster(name, seed):
    assert fit(name, noise(seed, 200 * seed + 50, 2) @ [[2, 1], [0, 1]]).n_components_ == 1


def test_overlapping_components_of_unequal_weight_are_converged():
    rows = np.r_[noise(0, 900, 1), 1.8 + 0.7 * noise(1, 100, 1)]
    model = fit("full", rows, n_components=2)
    longer = copy.deepcopy(model).set_params(tol=0, max_iter=1023, warm_start=True)
    with warnings.catch_warnings(action="ignore"):
        assert longer.fit(rows).lower_bound_ - model.lower_bound_ < 0.02 / len(rows)
    assert model.converged_


@pytest.mark.parametrize("name", MODELS)
def test_weights_over_sixteen_orders_steer_the_seeding(name):
    rows = np.vstack([X[:150], 1000 * noise(0, 800, 2)])
    weights = np.r_[np.ones(150), np.full(800, 1e-16)]
    y = np.r_[Y[:150], np.arange(800) % 3]
    assert adjusted_rand_score(Y[:150], fit(name, rows, y, weights).predict(X[:150])) > 0.99
    if name not in SEARCHES:
        for factor in (1e-16, 1e16):
            model = fit(
                name,
                rows,
                y,
                weights * factor,
                **{"disparity": "information_gain"} if name == "regions" else {},
            )
            assert adjusted_rand_score(Y[:150], model.predict(X[:150])) > 0.99
    for bad, cause in (
        (-weights, "negative"),
        (0 * weights, "all zero"),
        (1e-45 * weights, "Rescale"),
        (weights[:, None], "shape"),
    ):
        with pytest.raises(ValueError, match=cause):
            fit(name, rows, y, bad)


@pytest.mark.parametrize("name", MODELS)
def test_every_container_gives_the_same_and_is_left_alone(name):
    frozen = X.copy()
    frozen.flags.writeable = False
    expected = fit(name, X).predict(X)
    strided = np.repeat(X[::-1], 2, axis=1)[::-1, ::2]
    frames = (pd.DataFrame(X, columns=["a", "b"]), pl.DataFrame(X, ["a", "b"]))
    for rows in (frozen, strided, np.asfortranarray(X), X.astype(">f8"), X.tolist(), *frames):
        model = fit(name, rows)
        np.testing.assert_array_equal(model.predict(rows), expected)
        np.testing.assert_array_equal(getattr(model, "labels_", expected), expected)
        np.testing.assert_array_equal(rows, frozen)
    with pytest.raises(TypeError, match="parse"):
        fit(name, sparse.csr_array(X))


@pytest.mark.parametrize("name", MODELS)
def test_a_row_does_not_depend_on_its_batch(name):
    model = fit(name, X)
    method = getattr(model, "predict_proba", None) or model.transform
    crowd = method(np.vstack([X[:5], [[1e200, 0]], 1e6 * noise(0, 900, 2)]))
    assert np.isfinite(crowd).all()
    np.testing.assert_allclose(crowd[:5], np.vstack([method(row[None]) for row in X[:5]]), 1e-4)


def test_weights_that_sum_to_one_are_not_taken_for_one_row():
    with pytest.raises(ValueError, match="mean of 1"):
        fit("GAKREM", X, weights=np.full(len(X), 1 / len(X)))


def test_masked_and_nullable_cells_are_missing():
    gaps = noise(0, *X.shape) > 1.5
    expected = fit("diag", np.where(gaps, np.nan, X)).means_
    for rows in (
        np.ma.array(np.where(gaps, -999, X), mask=gaps),
        pd.DataFrame(X).mask(gaps).astype("Float64"),
    ):
        np.testing.assert_array_equal(fit("diag", rows).means_, expected)


def test_a_search_without_rows_enough_for_its_models_says_what_it_uses():
    with pytest.warns(UserWarning, match="too few rows for full, tied .* uses VVI, EEI"):
        model = fit("GAKREM", noise(0, 18, 20), covariance_type=["full", "tied"])
    assert model.covariance_type_ in ("VVI", "EEI")
