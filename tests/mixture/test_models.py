import json

import numpy as np
import pytest

from jaxclust import mixture
from jaxclust.mixture.covariance import models, rotation
from tests.mixture.mclust_reference import NUMBERS, cases
from tests.oracles import log_density

REFERENCE, CASES = json.loads(NUMBERS.read_text()), cases()


def is_same(parts):
    return np.allclose(parts, parts[:1], rtol=5e-3, atol=0)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("name", models.NAMES)
def test_matches_mclust_or_beats_it_within_the_model(name, case):
    (X, start), (first, last, n_parameters) = CASES[case], REFERENCE[case][name]
    fitted, history = mixture.em(start, X, n_steps=400, covariance_type=name)
    assert history[1] > first - 1e-3
    assert log_density(fitted, X).mean() > last - 1e-3
    assert np.diff(history[1:]).min() > -2e-5
    assert models.n_parameters(models.MODELS[name], *start.means.shape) == n_parameters

    covariances = np.asarray(fitted.covariances, float)
    variances, axes = np.linalg.eigh(covariances)
    volumes = np.exp(np.log(variances).mean(1))
    if name[2] != "V":
        axes = np.eye(X.shape[1]) if name[2] == "I" else axes[0]
        turned = axes.T @ covariances @ axes
        variances = np.diagonal(turned, axis1=1, axis2=2)
        correlations = turned / np.sqrt(variances[:, None] * variances[..., None])
        assert np.abs(correlations - np.eye(X.shape[1])).max() < 5e-3
    shapes = variances / volumes[:, None]
    assert is_same(volumes) == (name[0] == "E")
    assert is_same(shapes) == (name[1] != "V")
    assert np.allclose(shapes, 1, rtol=1e-3) == (name[1] == "I")


@pytest.mark.parametrize("d", range(1, 9))
def test_a_sweep_visits_every_plane_once(d):
    partners = rotation._tournament(d)
    pairs = [(i, j) for row in partners for i, j in enumerate(row) if i < j and row[j] == i]
    assert sorted(pairs) == [(i, j) for i in range(d) for j in range(i + 1, d)]
