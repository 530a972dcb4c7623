"""With k given, a mixture is the most likely one, on tied, discrete and wide tables too."""

import jax
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from sklearn import mixture as scikit
from sklearn.metrics import adjusted_rand_score

from jaxclust import GaussianMixture, mixture
from tests.oracles import TYPES, blobs, log_density

N_ROWS, WIDTH = 600, 40


def fit(X, k, seed=0, **options):
    model = GaussianMixture(k, random_state=seed, **options).fit(X)
    assert model.converged_ or "max_iter" in options
    return model


@pytest.mark.parametrize("covariance_type", TYPES)
def test_six_rows_are_parted_by_their_two_valued_column(covariance_type):
    X = [[3, 5], [3, 8], [3, 2], [40, 5], [40, 8], [40, 2]]
    means = fit(X, 2, covariance_type=covariance_type).means_
    np.testing.assert_allclose(np.sort(means, axis=0), [[3, 5], [40, 5]], atol=1e-4)


@pytest.mark.parametrize("levels", [(0, 100), (0, 1), (-0.37, 2.9), (0, 50, 100), (1, 2, 3)])
@pytest.mark.parametrize("noise", [0.1, 1, 1000])
def test_a_column_of_few_values_beside_noise_gives_the_clusters(levels, noise):
    rng = np.random.default_rng(0)
    truth = rng.integers(len(levels), size=N_ROWS)
    X = np.c_[noise * rng.normal(size=(N_ROWS, 2)), np.array(levels)[truth]]
    assert adjusted_rand_score(truth, fit(X, len(levels)).predict(X)) == 1


@given(st.integers(0, 999), st.sampled_from(["full", "diag"]), st.permutations(range(3)))
def test_one_component_has_the_samples_moments_in_any_order_of_columns(seed, name, order):
    rng = np.random.default_rng(seed)
    likert = np.clip(np.round(rng.normal(4, 0.6, N_ROWS)), 1, 5)
    X = np.c_[rng.random(N_ROWS) < 0.05, likert, likert + rng.normal(size=N_ROWS)][:, order]
    covariance = np.cov(X.T, bias=True) if name == "full" else X.var(axis=0)
    model = fit(X, 1, covariance_type=name)
    np.testing.assert_allclose(model.covariances_[0], covariance, 1e-4, 1e-6)
    expected = log_density(([1.0], [X.mean(axis=0)], [covariance]), X).mean()
    assert [model.score(X), model.lower_bound_] == pytest.approx([expected] * 2, abs=1e-5)


@given(st.integers(0, 999), st.sampled_from([0.1, 0.4, 0.7]), st.sampled_from([1, 30]))
@example(228, 0.4, 1)
@example(232, 0.1, 1)
def test_exact_zeros_are_one_component(seed, share, noise):
    rng = np.random.default_rng(seed)
    is_zero = rng.random(N_ROWS) < share
    X = np.c_[np.where(is_zero, 0, rng.normal(50, 15, N_ROWS)), rng.normal(0, noise, (N_ROWS, 2))]
    model = fit(X, 2, seed)
    assert adjusted_rand_score(is_zero, model.predict(X)) == 1
    assert np.sort(model.means_[:, 0]) == pytest.approx([0, X[~is_zero, 0].mean()], abs=1e-3)


@pytest.mark.parametrize("seed", range(8))
def test_a_spike_on_a_few_rows_does_not_win(seed):
    X, truth = blobs(150, 3, 2, seed, gap=5)
    # The plain likelihood prefers to give these copies a component, and to merge the clusters.
    X = np.vstack([X, np.tile([2.5, 4, 4], (5, 1))])
    spike = ([150 / 155, 5 / 155], [X[:150].mean(0), X[-1]], [np.cov(X[:150].T), 1e-10 * np.eye(3)])
    model = fit(X, 2, seed)
    assert log_density(spike, X).mean() > model.score(X)
    assert adjusted_rand_score(truth, model.predict(X[:150])) > 0.8


def wide(n_rows, n_columns, k, seed=0):
    """Loose clusters in correlated columns, as gene expression and embeddings are."""
    rng, truth = np.random.default_rng(seed), np.arange(n_rows) % k
    common = rng.normal(size=(n_rows, 4)) @ rng.normal(0, 0.3, (4, n_columns))
    return rng.normal(size=(k, n_columns))[truth] + common + rng.normal(size=common.shape), truth


@pytest.mark.parametrize(
    "options", [{}, {"reg_covar": 1e-6}, {"covariance_type": "tied"}], ids=["auto", "ridge", "tied"]
)
def test_far_more_columns_than_rows(options):
    X, truth = wide(60, 150, 4)
    model = fit(X, 4, **options)
    assert adjusted_rand_score(truth, model.predict(X)) == 1
    assert np.linalg.eigvalsh(model.covariances_).min() > 0
    assert model.score(X) == pytest.approx(model.lower_bound_, rel=1e-3)
    assert np.isfinite(model.sample(10)[0]).all()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("k", "seed"), [(4, 0), (4, 1), (4, 2), (10, 0)])
def test_the_likelihood_never_falls_on_rectified_features(k, seed):
    X = np.maximum(wide(N_ROWS, WIDTH, 3, seed)[0] - 1, 0)
    start = {"means_init": X[:k], "tol": 0}
    early, late = (fit(X, k, max_iter=n_steps, **start) for n_steps in (5, 40))
    assert np.diff(late.lower_bounds_).min() > -1e-5 * abs(late.lower_bound_)
    assert late.score(X) > early.score(X) - 1e-5 * abs(late.lower_bound_)


@pytest.mark.parametrize("seed", range(3))
def test_a_few_far_rows_that_are_tied_in_many_columns_are_a_component(seed):
    X, _ = wide(60, 150, 3, seed)
    X[:4] = 7.3 + np.maximum(np.random.default_rng(seed).normal(size=(4, 150)), 0)
    model = fit(X, 4, seed)
    labels = model.predict(X)
    assert np.flatnonzero(labels == labels[0]).tolist() == [0, 1, 2, 3]
    np.testing.assert_allclose(model.covariances_[labels[0]], np.cov(X[:4].T, bias=True), atol=0.05)
    assert model.score(X) == pytest.approx(model.lower_bound_, rel=1e-2)


def tables(rng):
    """Kinds of table in 3, 6 or 40 columns, each with its true clusters."""
    two, three = rng.integers(2, size=N_ROWS), rng.integers(3, size=N_ROWS)
    four = rng.choice(4, N_ROWS, p=[0.4, 0.25, 0.2, 0.15])

    def noise(d):
        return rng.normal(size=(N_ROWS, d))

    def centres(labels, d):
        return rng.normal(size=(labels.max() + 1, d))[labels]

    pair, triple = noise(2) + 3 * two[:, None], noise(2) + 3 * three[:, None]
    return {
        "blobs and a coin": (np.c_[pair, rng.integers(2, size=N_ROWS)], two),
        "blobs and a rare flag": (np.c_[pair, rng.random(N_ROWS) < 0.05], two),
        "blobs and a rating": (np.c_[triple, rng.integers(5, size=N_ROWS)], three),
        "blobs and their total": (np.c_[triple, triple.sum(axis=1)], three),
        "rounded": (np.round(noise(3) + 3 * centres(three, 3)), three),
        "log-normal": (np.exp(0.5 * noise(3) + centres(three, 3)), three),
        "heavy tails": (rng.standard_t(2, (N_ROWS, 3)) + 6 * centres(three, 3), three),
        "copies": (
            np.tile((noise(3) + 4 * centres(three, 3))[:60], (10, 1)),
            np.tile(three[:60], 10),
        ),
        "yes or no": (1.0 * (rng.random((N_ROWS, 6)) < 0.1 + 0.8 * two[:, None]), two),
        "Likert": (np.clip(np.round(2 + 2 * two[:, None] + noise(6)), 1, 5), two),
        "counts": (1.0 * rng.poisson(rng.gamma(1, 4, (3, 6))[three]), three),
        "gamma": (rng.gamma(2, 1, (N_ROWS, 6)) + 3 * centres(three, 6), three),
        "wide": (noise(WIDTH) + 0.8 * centres(four, WIDTH), four),
        "wide and short": ((noise(WIDTH) + centres(four, WIDTH))[:100], four[:100]),
        "rectified": (np.maximum(noise(WIDTH) + centres(four, WIDTH) - 0.5, 0), four),
        "sparse": (
            1.0 * (rng.random((N_ROWS, WIDTH)) < rng.beta(0.5, 1.5, (4, WIDTH))[four]),
            four,
        ),
    }


@pytest.mark.parametrize("covariance_type", ["full", "diag"])
@pytest.mark.parametrize("kind", tables(np.random.default_rng(0)))
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_it_clusters_no_worse_than_scikit_learn(kind, covariance_type):
    for seed in range(2):
        rng = np.random.default_rng(seed)
        X, truth = tables(rng)[kind]
        jittered = X + np.all(X % 1 == 0, axis=0) * rng.uniform(-0.5, 0.5, X.shape)
        options = {"n_components": truth.max() + 1, "covariance_type": covariance_type}
        models = [scikit.GaussianMixture(**options, random_state=s) for s in range(5)]
        *theirs, ours = (
            (adjusted_rand_score(truth, model.fit_predict(X)), model.score(jittered))
            for model in (*models, GaussianMixture(**options, random_state=seed))
        )
        agreement, likelihood = np.median(theirs, axis=0)
        assert ours[0] >= agreement - 0.03 or ours[1] > likelihood


def test_the_function_parts_a_two_valued_column_and_survives_singular_covariances():
    X = np.array([[3, 5], [3, 8], [3, 2], [40, 5], [40, 8], [40, 2]])
    means = mixture.fit(jax.random.key(0), X, 2).mixture.means
    np.testing.assert_allclose(np.sort(means[:, 0]), [3, 40], atol=1e-4)
    X, truth = wide(60, 150, 4)
    found = mixture.fit(jax.random.key(0), X, 4).mixture
    assert adjusted_rand_score(truth, mixture.responsibilities(found, X).argmax(axis=1)) == 1
