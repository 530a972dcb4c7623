"""A kind of component that the package has never heard of works once it is listed."""

import jax.numpy as jnp
import numpy as np
import pytest
import sklearn
from scipy import special, stats

import jaxclust
from jaxclust import GAKREM, GaussianMixture
from jaxclust.mixture import Mixture, families
from jaxclust.mixture.covariance import cholesky
from jaxclust.mixture.families.base import Family, MStepResult


class Laplace(Family):
    """Independent Laplace columns, fitted by their moments."""

    NAMES = ("laplace",)

    def log_densities(self, components):
        weights, means, variances = components.mixture
        scales = jnp.sqrt(variances / 2)[..., None]

        def logits(x):
            terms = jnp.abs(x[None, None] - means[..., None]) / scales + jnp.log(2 * scales)
            return jnp.log(weights)[..., None] - terms.sum(axis=2)

        return logits

    def m_step(self, statistics, model, config, axes, is_differentiable=False):
        floored = Mixture(*statistics[:2], jnp.maximum(statistics.variances, 1e-3))
        return MStepResult(cholesky.prepare(floored), None, jnp.zeros_like(model))

    def n_parameters(self, model, n_components, n_columns):
        return n_components * (2 * n_columns + 1) - 1 + 0 * model


CENTRES = np.array([[0.0, 0], [20, 5], [40, -5]])
X = np.random.default_rng(0).laplace(np.repeat(CENTRES, 300, axis=0))


@pytest.fixture(autouse=True)
def listed(monkeypatch):
    monkeypatch.setattr(families, "FAMILIES", [*families.FAMILIES, Laplace])


def log_density(model, variances):
    each = stats.laplace.logpdf(X[:, None], model.means_, np.sqrt(variances / 2)).sum(axis=-1)
    return special.logsumexp(each, axis=1, b=model.weights_)


@pytest.mark.parametrize("memory", [1024, 0.01])
def test_it_is_fitted_streamed_scored_and_stored(memory, tmp_path):
    with sklearn.config_context(working_memory=memory):
        model = GaussianMixture(3, covariance_type="laplace", random_state=0).fit(X)
    np.testing.assert_allclose(model.means_[np.argsort(model.means_[:, 0])], CENTRES, atol=0.2)
    model.save(tmp_path / "model.npz")
    expected = log_density(model, model.mixture_.variances)
    np.testing.assert_allclose(
        jaxclust.load(tmp_path / "model.npz").score_samples(X), expected, 1e-5
    )
    assert model.lower_bound_ == pytest.approx(expected.mean(), abs=1e-5)


def test_the_search_finds_its_number_of_components():
    model = GAKREM(covariance_type="laplace", random_state=0).fit(X)
    assert (model.n_components_, model.covariance_type_) == (3, "laplace")
    expected = 14 * np.log(len(X)) - 2 * log_density(model, model.mixture_.variances).sum()
    assert model.criterion_ == pytest.approx(expected, abs=0.05)


def test_what_it_cannot_do_is_refused():
    with pytest.raises(ValueError, match="takes no missing cells"):
        GaussianMixture(3, covariance_type="laplace").fit(np.where(X > 42, np.nan, X))
    with pytest.raises(ValueError, match="One search cannot hold"):
        GAKREM(covariance_type=["laplace", "full"]).fit(X)
