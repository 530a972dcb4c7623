import jax
import numpy as np
import pytest
from scipy import special, stats

from jaxclust import mixture
from tests.oracles import as_matrices, blobs, start_at


def gappy(n_rows, d, share):
    X, _ = blobs(n_rows, d, 2, gap=4)
    X *= np.geomspace(0.5, 20, d)
    gaps = np.random.default_rng(1).random(X.shape) < share
    gaps[:2], gaps[2], gaps[3, 1:] = False, True, True
    return np.where(gaps, np.nan, X), ~gaps


def complete(parameters, X):
    """Row by row: joint log-densities, completed rows, and the missing cells' covariances."""
    weights, means = (np.asarray(part, float) for part in parameters[:2])
    (n, d), k = X.shape, len(weights)
    joint, rows, doubts = np.zeros((n, k)), np.zeros((n, k, d)), np.zeros((n, k, d, d))
    for j, covariance in enumerate(as_matrices(parameters[2], means)):
        for i, x in enumerate(X):
            seen = ~np.isnan(x)
            known = covariance[np.ix_(seen, seen)]
            slopes = np.linalg.solve(known, covariance[seen]).T
            rows[i, j] = means[j] + slopes @ (x - means[j])[seen]
            doubts[i, j] = covariance - slopes @ covariance[seen]
            if seen.any():
                joint[i, j] = stats.multivariate_normal.logpdf(x[seen], means[j, seen], known)
    return joint + np.log(weights), rows, doubts


@pytest.mark.parametrize(
    ("d", "share", "covariance_type"), [(3, 0.3, "full"), (12, 0.15, "full"), (4, 0.3, "diag")]
)
def test_em_densities_and_imputation_match_a_row_by_row_oracle(d, share, covariance_type):
    X, observed = gappy(300, d, share)
    expected = start = start_at(X[:2], 100.0)
    if covariance_type == "diag":
        start = start._replace(covariances=np.full((2, d), 100.0))
    fitted, history = mixture.em(
        start, X, n_steps=4, covariance_type=covariance_type, observed=observed, tile_bytes=1
    )
    for found in history:
        joint, rows, doubts = complete(expected, X)
        assert found == pytest.approx(special.logsumexp(joint, axis=1).mean(), abs=1e-4)
        shares = special.softmax(joint, axis=1)
        parts = shares / shares.sum(0)
        means = np.einsum("nk,nkd->kd", parts, rows)
        spread = (rows - means)[..., None] * (rows - means)[..., None, :] + doubts
        mask = np.eye(d) if covariance_type == "diag" else 1
        expected = (shares.mean(0), means, np.einsum("nk,nkij->kij", parts, spread) * mask)
    np.testing.assert_allclose(as_matrices(fitted[2], fitted[1]), expected[2], 2e-3, 2e-3)

    joint, rows, _ = complete(fitted, X)
    shares = special.softmax(joint, axis=1)
    gaps = {"X": X, "observed": observed}
    np.testing.assert_allclose(
        mixture.log_prob(fitted, **gaps), special.logsumexp(joint, axis=1), atol=2e-4
    )
    np.testing.assert_allclose(mixture.responsibilities(fitted, **gaps), shares, atol=1e-4)
    np.testing.assert_allclose(
        mixture.impute(fitted, **gaps), np.einsum("nk,nkd->nd", shares, rows), atol=2e-3
    )


def test_values_that_are_missing_by_another_column_leave_no_bias():
    whole = np.random.default_rng(0).multivariate_normal([0, 5], [[1, 0.9], [0.9, 1]], 4000)
    observed = np.column_stack([np.ones(4000, bool), whole[:, 0] < 0.3])
    found = mixture.fit(jax.random.key(0), np.where(observed, whole, np.inf), 1, observed=observed)
    assert whole[observed[:, 1], 1].mean() < 4.5
    np.testing.assert_allclose(found.mixture.means[0], whole.mean(0), atol=0.04)
    np.testing.assert_allclose(found.mixture.covariances[0], np.cov(whole.T), atol=0.06)
