import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.cluster import AgglomerativeClustering, KMeans, MeanShift
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import jaxclust
from jaxclust import DirectedSegmentation, disparity
from tests.oracles import blobs, compilations, embeddings

X, Y = blobs(300, 2, 4, gap=2.5)


def fit(X=X, y=Y, sample_weight=None, **options):
    return DirectedSegmentation(random_state=0, **options).fit(X, y, sample_weight)


@settings(max_examples=8)
@given(st.integers(0, 99), st.sampled_from([0, 1, 6]), st.booleans())
def test_the_table_is_that_of_apply_on_rounded_data(seed, decimals, refine):
    X, y = blobs(300, 2, 4, seed, gap=2)
    model = fit(X.round(decimals), y, refine=refine)
    np.testing.assert_array_equal(model.table_, pd.crosstab(model.apply(X.round(decimals)), y))
    assert model.score_ == pytest.approx(float(disparity.chi_squared(model.table_)), rel=1e-5)


def test_regions_features_and_predictions_follow_the_standardised_distances():
    model, new = fit(features="membership"), blobs(200, 2, 4, 1, gap=2.5)[0]
    new[0] = model.centroids_[1]
    np.testing.assert_array_equal(model.centroids_, X[model.indices_])
    np.testing.assert_allclose(model.scale_, X.std(0), rtol=1e-5)
    distances = cdist(new / X.std(0), model.centroids_ / X.std(0))
    own, (near, second) = distances.argmin(1), np.sort(distances)[:, :2].T
    presence = np.eye(model.n_regions_)[own]
    membership = np.minimum(np.log2(second / (near + 1e-12)), 10)
    np.testing.assert_allclose(model.transform(new), presence * membership[:, None], atol=1e-3)
    np.testing.assert_array_equal(model.set_params(features="presence").transform(new), presence)
    np.testing.assert_array_equal(model.predict(new), model.table_.argmax(1)[own])
    np.testing.assert_allclose(model.predict_proba(new).sum(1), 1)


def test_names_and_labels_stay_the_users():
    frame, y = (
        pd.DataFrame(X + np.array([1e9, 0]), columns=["time", "size"]),
        np.array(list("abcd"))[Y],
    )
    model = fit(frame, y).set_output(transform="pandas")
    assert list(model.transform(frame)) == [f"region_{j}" for j in range(model.n_regions_)]
    for region in model.describe():
        inside = model.apply(frame) == region["region"]
        assert region["centroid"] == frame.loc[region["row"]].to_dict()
        assert region["range"]["time"] == (frame.time[inside].min(), frame.time[inside].max())
        assert region["classes"]["b"] == np.mean(y[inside] == "b")
        assert region["size"] == inside.sum()


def test_units_and_a_constant_column_change_nothing():
    plain = fit().apply(X)
    np.testing.assert_array_equal(fit(X * [1e-30, 1e30]).apply(X * [1e-30, 1e30]), plain)
    wider = fit(np.column_stack([X, np.full(300, 7.1)]))
    np.testing.assert_array_equal(wider.apply(np.column_stack([X, X[:, 0] * 100])), plain)


@pytest.mark.parametrize("measure", disparity.MEASURES)
def test_of_equal_scores_the_fewer_regions_win(measure):
    assert fit(*blobs(300, 2, 2, gap=30), disparity=measure).n_regions_ == 2


def test_the_default_beats_ten_thousand_random_trials():
    X, y = blobs(900, 2, 9, gap=3)
    assert fit(X, y).score_ > fit(X, y, search="random", n_trials=10_000).score_


def test_refinement_is_kept_only_where_it_gains():
    rng = np.random.default_rng(0)
    wide = rng.normal(size=(500, 10))
    plain, refined = (fit(wide, wide.sum(1) > 0, refine=refine) for refine in (False, True))
    assert refined.score_ > 1.2 * plain.score_
    assert (refined.indices_ == -1).all()
    assert (fit(*blobs(300, 2, 2, gap=30), refine=True).indices_ >= 0).all()


def test_a_weight_is_a_repeat_and_classes_can_be_balanced():
    weights = np.random.default_rng(0).integers(3, size=24)
    options = {"search": "exhaustive", "max_regions": 3}
    weighted = fit(X[:24], Y[:24], weights, **options)
    repeated = fit(X[:24].repeat(weights, 0), Y[:24].repeat(weights), **options)
    assert weighted.score_ == pytest.approx(repeated.score_, rel=1e-5)
    np.testing.assert_array_equal(weighted.centroids_, X[weighted.indices_])
    np.testing.assert_allclose(fit(y=Y > 0, class_weight="balanced").table_.sum(0), 150)


def test_a_function_can_be_the_disparity():
    model = fit(disparity=lambda table: jnp.sum(jnp.max(table, axis=-1), axis=-1))
    assert model.score_ == np.sum(model.predict(X) == Y) > 220


@pytest.mark.parametrize(
    "search", ["kmeans", "gakrem", KMeans(n_init=3), GaussianMixture(), MeanShift(bandwidth=0.7)]
)
def test_undirected_searches_ignore_the_classes_and_choose_k(search):
    X, groups = blobs(300, 2, 4, gap=15)
    model = fit(X * [1, 1000], np.arange(300) < 150, search=search)
    assert adjusted_rand_score(groups, model.apply(X * [1, 1000])) == 1


def test_it_works_in_a_pipeline_and_a_grid_search_without_compiling_again():
    fit().transform(X)
    pipeline = make_pipeline(DirectedSegmentation(random_state=0), LogisticRegression())
    with compilations() as compiled:
        grid = GridSearchCV(pipeline, {"directedsegmentation__max_generations": [1, 16]}, cv=3)
        assert grid.fit(X, Y).best_score_ > 0.65
    assert not compiled


@pytest.mark.parametrize(
    ("X", "y", "options", "cause"),
    [
        (X, Y * 0, {}, "only one class"),
        (X, X[:, 0], {}, "continuous"),
        (X, Y[1:], {}, "300 rows, but y has 299"),
        (X, np.where(Y, Y, np.nan), {}, "y contains NaN"),
        (X, ["a", None] * 150, {}, "missing labels"),
        (np.eye(2)[Y % 2], Y, {"min_regions": 3}, "2 distinct rows, fewer than min_regions=3"),
        (X, Y, {"search": "exhaustive"}, "at most 10,000,000 subsets"),
        (X, Y, {"search": "best"}, "search must be one of"),
        (X, Y, {"search": AgglomerativeClustering()}, "neither cluster_centers_"),
        (X, Y, {"disparity": jnp.sum}, "disparity must map"),
        (X, Y, {"max_regions": 1}, "max_regions.*at least 2"),
    ],
)
def test_bad_input_is_named(X, y, options, cause):
    with pytest.raises(ValueError, match=cause):
        fit(X, y, **options)


def test_a_clusterer_is_judged_by_its_regions_and_not_by_its_centres():
    X, y = embeddings(5)
    model = fit(
        X, y, search=jaxclust.KMeans(metric="cosine", patience=0), min_regions=4, max_regions=6
    )
    assert model.n_regions_ == 5
    assert adjusted_rand_score(y, model.apply(X)) > 0.99
