import numpy as np
import pytest
import sklearn
from scipy.spatial.distance import cdist
from sklearn import cluster, metrics, preprocessing
from sklearn.exceptions import ConvergenceWarning

from jaxclust import KMeans
from tests.oracles import blobs, embeddings

X, LABELS = blobs(1000, 2, 5, gap=4)


@pytest.mark.parametrize("d", [2, 20])
@pytest.mark.parametrize("options", [{"max_iter": 3, "tol": 0}, {"tol": 1e-2}, {"tol": 0}])
def test_given_centres_take_scikit_learns_steps(d, options):
    X, weights = blobs(1000, d, 3, gap=2)[0], np.linspace(0, 3, 1000)
    ours, theirs = (
        kind(5, init=X[:5], **options).fit(X, sample_weight=weights)
        for kind in (KMeans, cluster.KMeans)
    )
    assert ours.n_iter_ == theirs.n_iter_
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-4)
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)
    np.testing.assert_allclose(ours.transform(X), theirs.transform(X), atol=1e-4)
    assert ours.inertia_ == pytest.approx(theirs.inertia_, rel=1e-5)
    assert ours.score(X) == pytest.approx(theirs.score(X), rel=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_moves_reach_the_optimum_that_restarts_miss(seed):
    X, labels = blobs(2000, 2, 49, gap=6)
    best = cluster.KMeans(49, init=[X[labels == j].mean(0) for j in range(49)]).fit(X).inertia_
    assert KMeans(49, init="random", patience=0, random_state=seed).fit(X).inertia_ > 1.05 * best
    assert KMeans(49, init="random", random_state=seed).fit(X).inertia_ < 1.001 * best


def test_a_large_table_keeps_its_few_far_rows():
    X = blobs(70_000, 2, 4)[0]
    X[[5, 60_000]] = 1e4
    model = KMeans(5, random_state=0).fit(X)
    assert sorted(np.bincount(model.labels_)) == pytest.approx([2, *[17_500] * 4], abs=2)
    assert model.inertia_ == pytest.approx(-model.score(X), rel=1e-4)


def test_tight_clusters_far_apart_are_parted_in_many_columns():
    X, labels = blobs(1000, 20, 4, gap=15)
    X[labels >= 2] += 1e5
    model = KMeans(4, random_state=0).fit(X + 1e9)
    assert metrics.adjusted_rand_score(labels, model.labels_) == 1
    expected = cdist(X + 1e9, model.cluster_centers_)
    np.testing.assert_allclose(model.transform(X + 1e9), expected, rtol=1e-2)


def test_empty_clusters_are_relocated():
    model = KMeans(5, init=[X[0], X[0], X[1], [500, 0], [0, 900]]).fit(X)
    assert np.bincount(model.labels_, minlength=5).min() > 20


def test_too_few_distinct_rows_give_a_warning_with_their_number():
    with pytest.warns(ConvergenceWarning, match="Only 3 distinct"):
        model = KMeans(5, random_state=0).fit(X[np.arange(90) % 3])
    assert model.inertia_ == pytest.approx(0, abs=1e-8)


def test_the_cosine_distance_sees_only_directions():
    X, labels = blobs(600, 2, 4, gap=20)
    X = (X - 10) * np.geomspace(1e-3, 1e3, 600)[:, None]
    model = KMeans(4, metric="cosine", random_state=0).fit(X)
    distances = cdist(X, model.cluster_centers_, "cosine")
    assert metrics.adjusted_rand_score(labels, model.labels_) == 1
    np.testing.assert_allclose(np.linalg.norm(model.cluster_centers_, axis=1), 1, rtol=1e-6)
    np.testing.assert_allclose(model.transform(X), distances, atol=1e-6)
    assert model.inertia_ == pytest.approx(distances.min(1).sum(), rel=1e-4)


def test_a_range_is_chosen_by_calinski_harabasz():
    X, _ = blobs(1000, 2, 5)
    model = KMeans(range(2, 9), random_state=0).fit(X)
    assert model.cluster_centers_.shape == (model.n_clusters_, 2) == (5, 2)
    expected = metrics.calinski_harabasz_score(X, model.labels_)
    assert max(model.scores_.values()) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("k", "memory"), [(3, 1024), (5, 1024), (7, 1024), (5, 2)])
def test_a_cosine_range_finds_loose_clusters_in_many_columns(k, memory):
    X, labels = embeddings(k)
    with sklearn.config_context(working_memory=memory):
        model = KMeans(range(2, 9), metric="cosine", random_state=0).fit(X)
    assert model.n_clusters_ == k
    assert metrics.adjusted_rand_score(labels, model.labels_) > 0.99
    expected = metrics.calinski_harabasz_score(preprocessing.normalize(X), model.labels_)
    # A streamed table is scored on a sample.
    assert model.scores_[k] == pytest.approx(expected, rel=1e-4 if memory == 1024 else 0.1)


def test_streamed_cosine_steps_see_only_the_directions_of_given_centres():
    X = embeddings(3)[0]
    nearest = cdist(X, X[:3], "cosine").argmin(1)
    sums = [preprocessing.normalize(X[nearest == j]).sum(0) for j in range(3)]
    with sklearn.config_context(working_memory=2):
        model = KMeans(3, init=X[:3] * [[1], [10], [100]], metric="cosine", max_iter=1).fit(X)
    np.testing.assert_allclose(model.cluster_centers_, preprocessing.normalize(sums), atol=1e-5)


def test_a_function_can_give_the_starts():
    def first_rows(X, n_clusters, random_state):
        return X[:n_clusters]

    found, given = (KMeans(5, init=init).fit(X) for init in (first_rows, X[:5]))
    np.testing.assert_array_equal(found.cluster_centers_, given.cluster_centers_)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"algorithm": "elkan"}, "algorithm must be one of lloyd"),
        ({"n_clusters": range(1, 4)}, "at least 2"),
        ({"n_clusters": 2000}, "fewer than n_clusters"),
        ({"init": X[:3]}, "init must have the shape"),
        ({"metric": "manhattan"}, "metric must be"),
        ({"tol": -1}, "tol must be"),
    ],
)
def test_an_option_that_is_not_honoured_is_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        KMeans(**options).fit(X)
