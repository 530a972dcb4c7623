import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from sklearn import mixture as scikit
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from jaxclust import GaussianMixture
from tests.oracles import TYPES, blobs, log_density

X, LABELS = blobs(900, 2, 3, gap=4)
SHAPED = ["weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_"]
unfinished = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@unfinished
@pytest.mark.parametrize("d", [2, 12])
@pytest.mark.parametrize("covariance_type", TYPES)
def test_a_given_start_takes_scikit_learns_steps_and_gives_its_shapes(covariance_type, d):
    X = blobs(900, d, 3, gap=3)[0] * 5 + 100
    spheres = {"full": [np.eye(d)] * 3, "tied": np.eye(d), "diag": np.ones((3, d))}
    options = {
        "covariance_type": covariance_type,
        "weights_init": [0.2, 0.3, 0.5],
        "means_init": X[:3],
        "precisions_init": np.array(spheres.get(covariance_type, [1, 2, 3])) / 100,
        "reg_covar": 0.5,
        "tol": 0,
        "max_iter": 7,
    }
    ours, theirs = (kind(3, **options).fit(X) for kind in (GaussianMixture, scikit.GaussianMixture))
    for name in SHAPED:
        expected = getattr(theirs, name)
        np.testing.assert_allclose(
            getattr(ours, name), expected, 1e-3, 1e-4 * expected.max(), strict=True
        )
    assert (ours.n_iter_, ours.converged_) == (7, False)
    assert ours.lower_bounds_ == pytest.approx(
        [*theirs.lower_bounds_[1:], theirs.score(X)], abs=1e-4
    )
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-3)
    assert ours.bic(X) == pytest.approx(theirs.bic(X), abs=0.1)


@pytest.mark.parametrize("init_params", ["kmeans", "k-means++", "random_from_data", "random"])
def test_every_seeding_converges_to_the_optimum(init_params):
    model = GaussianMixture(3, init_params=init_params, random_state=0).fit(X)
    best = scikit.GaussianMixture(3, means_init=X[:3], tol=1e-9, max_iter=999).fit(X)
    assert model.converged_
    assert model.lower_bound_ == pytest.approx(best.score(X), abs=3e-5)


@unfinished
def test_warm_starts_add_up_to_one_fit():
    options = {"means_init": X[:3], "tol": 0, "random_state": 0}
    model = GaussianMixture(3, max_iter=2, warm_start=True, **options).fit(X).fit(X).fit(X)
    whole = GaussianMixture(3, max_iter=6, **options).fit(X)
    np.testing.assert_allclose(model.covariances_, whole.covariances_, atol=1e-4)


def test_too_few_steps_or_distinct_rows_warn_and_verbose_prints(capsys):
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        GaussianMixture(3, max_iter=2, verbose=2, verbose_interval=2, random_state=0).fit(X)
    assert "Iteration 2: mean log-likelihood" in capsys.readouterr().out
    with pytest.warns(ConvergenceWarning, match="2 distinct rows"):
        model = GaussianMixture(3, random_state=0).fit(X[np.arange(50) % 2])
    assert np.isfinite(model.score_samples(X[:2])).all()


def test_a_weight_is_a_repeat():
    weights = np.random.default_rng(0).integers(3, size=900)
    weighted = GaussianMixture(3, random_state=0).fit(X, sample_weight=weights)
    repeated = GaussianMixture(3, random_state=0).fit(X.repeat(weights, 0))
    assert weighted.lower_bound_ == pytest.approx(repeated.lower_bound_, abs=3e-5)
    assert weighted.bic(X, weights) == pytest.approx(repeated.bic(X.repeat(weights, 0)), abs=0.1)


def test_fixed_parameters_stay_and_the_others_are_the_most_likely():
    rng = np.random.default_rng(0)
    x = np.concatenate([rng.normal(0, 1, 500), rng.normal(3, 0.7, 300)])[:, None]
    first = [True, False]
    model = GaussianMixture(
        2,
        means_init=[[0.1], [2.0]],
        precisions_init=[[[0.8]], [[1.0]]],
        fixed={"means": True, "covariances": first},
    ).fit(x)
    assert (model.means_.ravel().tolist(), model.covariances_[0, 0, 0]) == ([0.1, 2], 1.25)

    def loss(free):
        return -log_density(([1 - free[0], free[0]], [[0.1], [2]], [[1.25], [free[1]]]), x).mean()

    best = optimize.minimize(loss, [0.5, 1], bounds=[(0.01, 0.99), (0.01, 9)])
    assert [model.weights_[1], model.covariances_[1, 0, 0]] == pytest.approx(best.x, abs=0.01)
    assert model.aic(x) == pytest.approx(2 * 2 + 1600 * best.fun, abs=0.05)


def test_a_fixed_weight_leaves_the_rest_to_the_others():
    options = {"weights_init": [0.6, 0.2, 0.2], "fixed": {"weights": [True, False, False]}}
    model = GaussianMixture(3, means_init=X[:3], **options).fit(X)
    shares = model.predict_proba(X).mean(0)[1:]
    assert model.weights_ == pytest.approx([0.6, *0.4 * shares / shares.sum()], abs=1e-3)


def test_missing_cells_are_fitted_predicted_and_imputed():
    X, labels = blobs(900, 3, 2, gap=15)
    X += 12 * labels[:, None]
    gaps = np.eye(3, dtype=bool)[np.arange(900) % 3] & (np.arange(900) % 5 < 2)[:, None]
    gappy = np.where(gaps, np.nan, X) * [1, 30, 1]
    model = GaussianMixture(2, random_state=0).fit(gappy)
    assert adjusted_rand_score(labels, model.predict(gappy)) == 1
    assert model.lower_bound_ == pytest.approx(model.score(gappy), abs=1e-4)
    filled = model.impute(gappy)
    np.testing.assert_array_equal(filled[~gaps], gappy[~gaps])
    assert (filled / [1, 30, 1] - X)[gaps].std() < 1.3
    assert np.isnan(gappy).sum() == gaps.sum()


@pytest.mark.parametrize("covariance_type", ["full", "diag"])
def test_a_marginal_times_a_conditional_is_the_joint(covariance_type):
    rows = blobs(50, 3, 2, gap=2)[0] * [1, 100, 0.01] + 1e6
    covariances = np.array([np.cov(rows[j::2].T) for j in range(2)])
    if covariance_type == "diag":
        covariances = np.diagonal(covariances, axis1=1, axis2=2)
    parameters = ([0.3, 0.7], rows[:2], covariances)
    joint = GaussianMixture.from_parameters(*parameters, covariance_type, random_state=0)
    joint.feature_names_in_ = np.array(["a", "b", "c"], object)
    frame = pd.DataFrame(rows, columns=["a", "b", "c"])
    for i in range(3):
        row = frame[i : i + 1]
        known = joint.marginal(["c", 0]).score(row[["c", "a"]])
        rest = joint.condition({"c": rows[i, 2], "a": rows[i, 0]}).score(row[["b"]])
        assert known + rest == pytest.approx(log_density(parameters, rows)[i], abs=1e-4)
    drawn, labels = joint.marginal([1]).sample(3000)
    spread = np.sqrt(joint.marginal([1]).covariances_.ravel()[1])
    assert stats.kstest((drawn[labels == 1, 0] - rows[1, 1]) / spread, "norm").pvalue > 1e-3


def test_it_works_in_a_pipeline_and_a_grid_search():
    frame = pd.DataFrame(blobs(600, 2, 3)[0], columns=["a", "b"])
    pipeline = make_pipeline(StandardScaler(), GaussianMixture(random_state=0))
    grid = GridSearchCV(pipeline, {"gaussianmixture__n_components": [1, 3]}, cv=2).fit(frame)
    assert grid.best_estimator_[-1].means_.shape == (3, 2)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"weights_init": [0.5, 0.6]}, "sum to 1"),
        ({"means_init": [[0, 0]]}, "means_init must have the shape"),
        ({"precisions_init": [[[1, 2], [2, 1]]] * 2}, "positive definite"),
        ({"fixed": "means"}, "no start gives"),
        ({"fixed": "sizes"}, "fixed may name"),
        (
            {
                "covariance_type": "tied",
                "precisions_init": np.eye(2),
                "fixed": {"covariances": [True, False]},
            },
            "all of them or none",
        ),
        ({"reg_covar": -1}, "reg_covar must be"),
        ({"init_params": "best"}, "init_params must be"),
    ],
)
def test_bad_options_are_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        GaussianMixture(2, **options).fit(X)
