"""Gradients through fits, against finite differences in float64."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from jaxclust import directed, gakrem, kmeans, mixture
from tests.oracles import blobs, log_density, start_at

KEY = jax.random.key(0)
X = blobs(240, 3, 2, gap=3.0)[0]
RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.uniform(0.5, 2, len(X))
OBSERVED = RANDOM.random(X.shape) > 0.1
TIGHT = {"tol": 0.0, "max_steps": 600, "n_init": 1}


def agrees_with_differences(results_of, rtol=1e-5):
    """Compare the slope of a random mix of all results, along the rows and along the weights."""

    def loss(X, weights):
        flat = ravel_pytree(results_of(X, weights))[0]
        return jnp.sum(flat * np.random.default_rng(1).normal(size=len(flat)))

    with jax.enable_x64(), jax.numpy_dtype_promotion("standard"):
        both = jax.jit(jax.value_and_grad(loss, (0, 1)))
        slopes, rng = both(X, WEIGHTS)[1], np.random.default_rng(2)
        slopes = jax.device_get(slopes)
        for moves in ((1, 0), (0, 1)):
            dX, dw = (
                1e-5 * m * rng.normal(size=a.shape) for m, a in zip(moves, slopes, strict=True)
            )
            change = float(both(X + dX, WEIGHTS + dw)[0] - both(X - dX, WEIGHTS - dw)[0]) / 2
            assert np.sum(slopes[0] * dX) + np.sum(slopes[1] * dw) == pytest.approx(change, rtol)


@pytest.mark.parametrize(
    "options",
    [
        {"tile_bytes": 2**10},
        {"covariance_type": "VEV", "reg_covar": 0.1},
        {"covariance_type": "diag", "observed": OBSERVED},
        {
            "covariance_type": "tied",
            "init": mixture.Mixture(None, [[0.0, 0, 0], [0, 0, 3]], None),
            "fixed": {"means": [True, False]},
        },
    ],
    ids=["full", "turning", "missing", "fixed"],
)
def test_mixture_fit(options):
    agrees_with_differences(lambda X, w: mixture.fit(KEY, X, 2, weights=w, **TIGHT, **options)[:2])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_kmeans_fit(metric):
    def results(X, weights):
        fit = kmeans.fit(KEY, X, 3, weights=weights, init=X[:3], metric=metric, tol=0.0)
        return fit.centers, fit.inertia

    agrees_with_differences(results)


def test_gakrem_has_the_gradient_of_its_winner_despite_unused_slots():
    def slope(fit):
        def loss(X):
            weights, means, _ = fit(X).mixture
            return jnp.sum(weights * jnp.sum(means**2, axis=1))

        return jax.grad(loss)(blobs(240, 3, 2, gap=6.0)[0].astype(np.float32))

    found = slope(functools.partial(gakrem.fit, KEY, max_components=4, covariance_type="diag"))
    expected = slope(lambda X: mixture.fit(KEY, X, 2, covariance_type="diag"))
    np.testing.assert_allclose(found, expected, atol=2e-4)
    assert np.abs(found).max() > 0.01


def test_padding_and_constant_columns_leave_gradients_finite_and_memory_flat():
    rows = np.vstack([np.c_[X, np.ones(len(X))], np.full((16, 4), np.nan)]).astype(np.float32)
    weights = np.r_[WEIGHTS, np.zeros(16)].astype(np.float32)

    def loss(X, weights, max_steps):
        return mixture.fit(KEY, X, 2, weights=weights, max_steps=max_steps).mixture.means.sum()

    # The steps are traced, so no buffer can be sized by them.
    to_rows, to_weights = jax.jit(jax.grad(loss, (0, 1)))(rows, weights, 500)
    assert np.isfinite(to_weights).all()
    assert not to_rows[len(X) :].any()
    # Shifting every row shifts both means.
    np.testing.assert_allclose(to_rows.sum(0), 2, rtol=2e-3)


def test_densities_and_soft_tables_have_finite_gradients_in_unused_slots():
    weights, means, covariances = (np.float32(part) for part in start_at(X[:3], 2.0))
    weights[:], means[2], covariances[2] = [0.5, 0.5, 0], np.nan, 0
    given = mixture.Mixture(weights, means, covariances)

    def loss(parameters, X):
        table = directed.soft_table(X, np.arange(len(X)) % 2, parameters.means, n_classes=2)
        shares = mixture.responsibilities(parameters, X, observed=OBSERVED)
        return mixture.log_prob(parameters, X).sum() + (shares**2).sum() + (table**2).sum()

    slopes = jax.jit(jax.grad(loss, (0, 1)))(given, X.astype(np.float32))
    assert np.isfinite(ravel_pytree(slopes)[0]).all()
    assert slopes[0].means[:2].all()
    np.testing.assert_allclose(slopes[0].covariances, slopes[0].covariances.mT, rtol=1e-5)


@pytest.mark.parametrize("is_diagonal", [False, True])
def test_the_unconstrained_form_is_valid_everywhere_and_converts_back(is_diagonal):
    rng = np.random.default_rng(0)
    shapes = [(2, 4), (2, 4, 3), (2, 4, 3), None if is_diagonal else (2, 4, 3, 3)]
    free = mixture.Unconstrained(*(s and rng.normal(size=s).astype("f4") for s in shapes))
    batch = mixture.constrain(free)
    np.testing.assert_allclose(batch.weights.sum(-1), 1, rtol=1e-6)
    assert np.isfinite(log_density(jax.tree.map(lambda a: np.array(a[0], float), batch), X)).all()
    batch = batch._replace(weights=np.float32([[0.5, 0.25, 0.25, 0]] * 2))
    again = mixture.constrain(mixture.unconstrain(batch))
    assert not again.weights[:, 3].any()
    for part, original in zip(again, batch, strict=True):
        np.testing.assert_allclose(part[:, :3], original[:, :3], rtol=1e-4, atol=1e-5)
