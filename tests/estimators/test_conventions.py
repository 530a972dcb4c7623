"""scikit-learn's conventions that its estimator checks leave out."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from sklearn import cluster
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from jaxclust import (
    GAKREM,
    DirectedSegmentation,
    GaussianMixture,
    KMeans,
    MetafeatureTransformer,
    TClassClassifier,
    datasets,
    kmeans,
)
from tests.oracles import blobs

X, Y = blobs(300, 2, 3)
WEIGHTS = np.geomspace(0.1, 10, 300)
SERIES, KINDS = datasets.make_cbf(20, random_state=0)
SMALL = {"metafeatures": ["local_maximum"], "widths": [7], "differences": [0], "random_state": 0}
FRAMES = {"pandas": pd.DataFrame, "polars": pl.DataFrame}


@pytest.mark.parametrize("output", FRAMES)
@pytest.mark.parametrize(
    ("step", "option"),
    [
        (KMeans(3, random_state=0), "n_clusters"),
        (DirectedSegmentation(search=cluster.KMeans(), random_state=0), "min_regions"),
    ],
)
def test_a_grid_search_keeps_set_output(step, option, output):
    first = clone(step).set_output(transform=output)
    pipeline = Pipeline([("first", first), ("last", LogisticRegression())])
    best = GridSearchCV(pipeline, {f"first__{option}": [3]}, cv=2).fit(X, Y).best_estimator_
    expected = clone(step).set_params(**{option: 3}).fit(X, Y).transform(X)
    for rows in (X, jnp.asarray(X)):
        found = best[0].transform(rows)
        assert isinstance(found, FRAMES[output])
        assert list(found.columns) == list(best[0].get_feature_names_out())
        np.testing.assert_allclose(found.to_numpy(), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("model", "attribute"),
    [
        (KMeans(3, random_state=0), "counts_"),
        (GaussianMixture(3, random_state=0), "n_samples_seen_"),
        (DirectedSegmentation(random_state=0), "table_"),
    ],
)
def test_a_grid_search_routes_weights_through_a_pipeline(model, attribute):
    with sklearn.config_context(enable_metadata_routing=True):
        last = clone(model).set_fit_request(sample_weight=True)
        last.set_score_request(sample_weight=True)
        pipeline = make_pipeline(StandardScaler().set_fit_request(sample_weight=False), last)
        pipeline.set_score_request(sample_weight=True)
        search = GridSearchCV(pipeline, {}, cv=KFold(2), error_score="raise")
        search.fit(X, Y, sample_weight=WEIGHTS)
    assert np.sum(getattr(search.best_estimator_[-1], attribute)) == pytest.approx(WEIGHTS.sum())
    scaler = StandardScaler().fit(X[150:])
    by_hand = clone(model).fit(scaler.transform(X[150:]), Y[150:], WEIGHTS[150:])
    expected = by_hand.score(scaler.transform(X[:150]), Y[:150], WEIGHTS[:150])
    assert search.cv_results_["split0_test_score"][0] == pytest.approx(expected)


@pytest.mark.parametrize("output", FRAMES)
@pytest.mark.parametrize("learner", [None, make_pipeline(StandardScaler(), LogisticRegression())])
@pytest.mark.filterwarnings("error::UserWarning")
def test_series_are_classified_alike_whatever_the_output(learner, output):
    model = TClassClassifier(MetafeatureTransformer(**SMALL), learner)
    expected = model.fit(SERIES, KINDS).predict_proba(SERIES)
    features = model.transformer_.transform(SERIES)
    with sklearn.config_context(transform_output=output):
        found = model.fit(SERIES, KINDS).predict_proba(SERIES)
        frame = model.transformer_.transform(SERIES)
    np.testing.assert_allclose(found, expected, atol=1e-3)
    assert list(frame.columns) == list(model.transformer_.get_feature_names_out())
    np.testing.assert_array_equal(frame.to_numpy(), features)
    model.transformer.set_output(transform=output)
    np.testing.assert_array_equal(model.fit(SERIES, KINDS).predict_proba(SERIES), expected)
    assert model.score(SERIES, KINDS, 2) == np.mean(model.predict(SERIES) == KINDS)


@pytest.mark.parametrize("kind", [KMeans, GaussianMixture, GAKREM, DirectedSegmentation])
def test_one_weight_is_every_rows(kind):
    def results(weights):
        options = {"covariance_type": "full"} if kind is GAKREM else {}
        fitted = kind(3, random_state=0, **options).fit(X, Y, weights)
        if hasattr(fitted, "partial_fit"):
            fitted.partial_fit(X, Y, weights)
        attributes = {name: value for name, value in vars(fitted).items() if name.endswith("_")}
        return attributes, fitted.score(X, Y, weights)

    expected = results(np.full(len(X), 2.5))
    for weight in (2.5, np.float32(2.5), jnp.asarray(2.5)):
        np.testing.assert_equal(results(weight), expected)
    for weight, cause in ((0, "all zero"), (-1, "negative"), ([2.5], "shape")):
        with pytest.raises(ValueError, match=cause):
            results(weight)


@pytest.mark.parametrize("weight", [2, jnp.asarray(2.0)])
def test_a_function_takes_one_weight_too(weight):
    expected = cluster.KMeans(3, random_state=0).fit(X, sample_weight=2).inertia_
    found = kmeans.fit(jax.random.key(0), X, 3, weights=weight).inertia
    assert found == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("method", ["fit_predict", "fit_transform"])
def test_weights_can_be_positional(method):
    found, expected = (
        getattr(kind(3, init=X[:3], tol=0), method)(X, None, WEIGHTS)
        for kind in (KMeans, cluster.KMeans)
    )
    np.testing.assert_allclose(found, expected, atol=1e-4)
