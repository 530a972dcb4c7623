"""Which programs a fit compiles, and which it takes over from an earlier one."""

import numpy as np
import pytest

from jaxclust import GAKREM, GaussianMixture
from jaxclust.gakrem import criteria
from tests.oracles import blobs, compilations

# No other test has eleven columns, so none has left its programs in memory.
X = blobs(1100, 11, 2)[0]


@pytest.fixture(autouse=True)
def nothing_stored(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def compiled_by(model, rows):
    """The programs that are compiled, apart from the passes that label the rows."""
    with compilations() as seen:
        model.set_params(random_state=0).fit(rows)
    return sorted(one["fun_name"][4:-1] for one in seen if one["fun_name"] != "jit(_run)")


def test_searches_share_their_variation():
    model = GAKREM(max_components=4, covariance_type="diag")
    assert compiled_by(model, X[:200]) == ["_select", "_vary", "prepare"]
    assert compiled_by(model, X) == ["_measure", "_select", "prepare"]
    assert compiled_by(model, np.where(X > 9, np.nan, X)[:200]) == ["_select", "prepare"]
    model.set_params(criterion=lambda fit: criteria.bic(fit) + 1)
    assert compiled_by(model, X[:200]) == ["_select"]


def test_models_share_their_seeding():
    model = GaussianMixture(2, covariance_type="diag")
    assert compiled_by(model, X) == ["_converge", "draw"]
    assert compiled_by(model.set_params(covariance_type="EEI", reg_covar=0.1), X) == ["_converge"]
