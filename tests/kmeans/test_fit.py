import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans

from jaxclust import Status, kmeans
from tests.oracles import blobs

KEY = jax.random.key(0)


@pytest.mark.parametrize("shape", [(1025, 2, 9), (4097, 7, 5)])
def test_reaches_scikit_learns_inertia_with_consistent_labels(shape):
    X, _ = blobs(*shape)
    result = kmeans.fit(KEY, X, shape[2])
    distances = cdist(X, result.centers, "sqeuclidean")
    assert result.status == Status.CONVERGED
    np.testing.assert_array_equal(result.labels, distances.argmin(1))
    assert result.inertia == pytest.approx(distances.min(1).sum(), rel=1e-5)
    assert result.inertia <= KMeans(shape[2], n_init=10, random_state=0).fit(X).inertia_ * 1.00001


def test_a_weight_is_a_repeat_and_zero_is_absence():
    X, _ = blobs(200, 2, 3)
    weights = np.random.default_rng(0).integers(0, 4, 200)
    X[weights == 0] += 1e6
    reference = KMeans(3, n_init=10, random_state=0).fit(np.repeat(X, weights, axis=0))
    assert kmeans.fit(KEY, X, 3, weights=weights).inertia == pytest.approx(reference.inertia_, 1e-5)


def test_refuses_more_clusters_than_rows():
    with pytest.raises(ValueError, match="2 rows, fewer than n_clusters=3"):
        kmeans.fit(KEY, np.eye(2), 3)
