"""Counts that are 0, negative, traced, or NumPy's."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

from jaxclust import DirectedSegmentation, KMeans, Status, directed, kmeans, series
from tests.oracles import blobs

KEY = jax.random.key(0)
X, Y = blobs(200, 2, 3)
CLASSES = {"n_classes": 3, "max_regions": 3}


@pytest.mark.parametrize("max_steps", [0, jnp.int32(0), jnp.int32(-1)])
def test_without_steps_the_best_start_is_returned_with_its_inertia(max_steps):
    starts = np.stack([X[[0, 3, 6]], X[:3]])
    fit = kmeans.fit(KEY, X, 3, init=starts, max_steps=max_steps)
    squares = cdist(X, starts[1], "sqeuclidean")
    np.testing.assert_allclose(fit.centers, starts[1], atol=1e-5)
    np.testing.assert_array_equal(fit.labels, squares.argmin(1))
    assert fit.inertia == pytest.approx(squares.min(1).sum(), rel=1e-5)
    assert (fit.n_steps, fit.status) == (0, Status.UNFINISHED)


def test_a_search_without_steps_leaves_its_centres_on_rows():
    fit = kmeans.fit(KEY, X, 3, max_steps=0)
    squares = cdist(X, fit.centers, "sqeuclidean")
    assert squares.min(0).max() < 1e-9
    assert fit.inertia == pytest.approx(squares.min(1).sum(), rel=1e-5)


def test_a_limit_beyond_int32_is_no_limit():
    assert kmeans.fit(KEY, X, 3, max_steps=10**12).inertia == kmeans.fit(KEY, X, 3).inertia


@pytest.mark.parametrize("count", [0, -1])
@pytest.mark.parametrize("name", ["max_generations", "patience"])
def test_a_directed_search_with_no_effort_on_the_device_has_no_score(name, count):
    assert np.isnan(directed.search(KEY, X, Y, **CLASSES, **{name: jnp.int32(count)}).score)


@pytest.mark.parametrize(
    ("work", "cause"),
    [
        (lambda: kmeans.fit(KEY, X, 3, max_steps=-1), "max_steps must be .* at least 0"),
        (lambda: kmeans.fit(KEY, X, 3, max_steps=jnp.arange(2)), "max_steps must be one"),
        (lambda: kmeans.fit(KEY, X, 3, patience=-1), "patience must be .* at least 0"),
        (lambda: kmeans.fit(KEY, X, np.arange(0)), "n_clusters must be"),
        (lambda: kmeans.fit(KEY, X, np.linspace(2, 3, 3)), "whole number"),
        (lambda: kmeans.fit(KEY, X, 3, init=np.zeros((0, 3, 2))), "no start"),
        (lambda: jax.jit(kmeans.fit)(KEY, X, 3), "n_clusters cannot be traced"),
        (lambda: jax.jit(kmeans.fit)(KEY, X, np.arange(2, 4)), "n_clusters cannot be traced"),
        (lambda: directed.search(KEY, X, Y, **CLASSES, n_trials=0), "n_trials must be"),
        (lambda: directed.search(KEY, X, Y, **CLASSES, search=X[:0]), "k from 1"),
        (lambda: directed.soft_table(X, Y, X[:0], n_classes=3), "k from 1"),
        (lambda: series.search(KEY, X[None, :0], Y[None, :0], **CLASSES), "events is empty"),
        (lambda: series.by_series(X, Y, n_series=0), "n_series must be"),
    ],
)
def test_a_count_that_cannot_be_honoured_is_named(work, cause):
    with pytest.raises(ValueError, match=cause):
        work()


@pytest.mark.parametrize("convert", [np.array, jnp.array, pd.Index])
def test_an_array_can_list_the_numbers_of_clusters(convert):
    found, expected = (
        KMeans(choices, random_state=0).fit(X) for choices in (convert([2, 3, 4]), range(2, 5))
    )
    assert found.n_clusters_ == 3
    assert found.scores_ == expected.scores_


@pytest.mark.parametrize("convert", [np.uint8, np.array, jnp.int32])
def test_a_count_can_be_a_numpy_or_jax_scalar(convert):
    def results(count):
        regions = DirectedSegmentation(count(2), count(8), patience=count(200), random_state=0)
        means = KMeans([2, 3, 4], n_init=count(2), max_iter=count(250), random_state=0)
        return regions.fit(X, Y).centroids_, means.fit(X).cluster_centers_

    np.testing.assert_equal(results(convert), results(int))


def test_a_width_can_be_a_numpy_integer():
    smoothed = series.smooth(jnp.array([[0.0, 4, 0]]), jnp.array([3]), np.int64(3))
    assert smoothed.tolist() == [[1, 2, 1]]
