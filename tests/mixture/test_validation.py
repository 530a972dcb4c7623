import jax
import numpy as np
from sklearn.mixture import GaussianMixture

from jaxclust import mixture
from tests.oracles import blobs


def test_held_out_scores_match_scikit_learn_on_the_same_folds():
    X, _ = blobs(300, 2, 3)
    X *= [1, 40]
    found = mixture.cross_validate(jax.random.key(0), X, max_components=5, n_folds=4)
    folds = np.asarray(found.folds)
    assert np.bincount(folds).tolist() == [75] * 4
    for k in (1, 3):
        models = [GaussianMixture(k, means_init=X[:k], tol=1e-7) for _ in range(4)]
        expected = [m.fit(X[folds != j]).score(X[folds == j]) for j, m in enumerate(models)]
        np.testing.assert_allclose(found.by_fold[:, k - 1], expected, atol=2e-3)
    np.testing.assert_allclose(found.log_likelihood, found.by_fold.mean(0), rtol=1e-5)
    assert found.n_components == 3
