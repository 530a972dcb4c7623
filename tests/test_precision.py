"""Float32 variances where raw moments would cancel, from default calls."""

import jax
import numpy as np
import pytest

from jaxclust import GAKREM, DirectedSegmentation, GaussianMixture, KMeans, gakrem, mixture
from tests.oracles import blobs, start_at

KEY = jax.random.key(0)
FITS = {
    "em": lambda X, gap: mixture.em(start_at(X[:3], (gap / 10) ** 2), X, n_steps=10)[0],
    "fit": lambda X, _: mixture.fit(KEY, X, 3).mixture,
    "evaluate": lambda X, _: [part[0] for part in gakrem.evaluate(X, [[0, 1, 2]]).mixture],
    "GAKREM": lambda X, _: parameters(GAKREM(covariance_type="full", random_state=0).fit(X)),
}


def parameters(model):
    return model.weights_, model.means_, model.covariances_


@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize(("gap", "offset"), [(20, 1e4), (1e4, 0), (1e4, 1e4)])
def test_variances_are_within_a_percent_of_float64(fit, gap, offset):
    X, labels = blobs(3000, 2, 3, gap=gap)
    X = (X + offset).astype(np.float32)
    _, means, covariances = map(np.asarray, FITS[fit](X, gap))
    assert len(means) == 3
    for label in range(3):
        rows = X[labels == label].astype(float)
        nearest = np.linalg.norm(means - rows.mean(0), axis=1).argmin()
        np.testing.assert_allclose(np.diag(covariances[nearest]), rows.var(0), rtol=0.01)


def test_estimators_compute_in_float64_where_it_is_enabled():
    X, labels = blobs(300, 2, 3, gap=30)
    means = np.array([X[labels == j].mean(0) for j in range(3)])
    with jax.enable_x64(), jax.numpy_dtype_promotion("standard"):
        found = [
            KMeans(3, random_state=0).fit(X).cluster_centers_,
            GaussianMixture(3, covariance_type="VEV", random_state=0).fit(X).means_,
            GAKREM(covariance_type="full", random_state=0).fit(X).means_,
        ]
        scale = DirectedSegmentation(random_state=0, refine=True).fit(X, labels).scale_
    for centres in found:
        np.testing.assert_allclose(np.sort(centres, 0), np.sort(means, 0), atol=1e-11)
    np.testing.assert_allclose(scale, X.std(0), rtol=1e-12)
