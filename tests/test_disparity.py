import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import integrate, special, stats
from sklearn.metrics import mutual_info_score

from jaxclust import disparity

MEASURES = list(disparity.MEASURES.values())


def surprise(table):
    """``-ln p`` in float64; far out, by integrating the tail relative to its first value."""
    test = stats.chi2_contingency(table, correction=False)
    if test.pvalue > 1e-200:
        return -stats.chi2.logsf(test.statistic, test.dof)
    a, x = test.dof / 2, test.statistic / 2
    tail = integrate.quad(lambda t: np.exp((a - 1) * np.log1p(t / x) - t), 0, np.inf)[0]
    return x - (a - 1) * np.log(x) + special.gammaln(a) - np.log(tail)


def references(table):
    table = table[table.any(1)][:, table.any(0)]
    if min(table.shape) < 2:
        return [0, 0, 0]
    gain = mutual_info_score(None, None, contingency=table)
    return [surprise(table), gain / np.log(2), gain / stats.entropy(table.sum(1))]


@given(arrays(np.int64, (5, 4), elements=st.integers(0, 30)), st.sampled_from([1, 10, 10**6]))
def test_the_measures_match_scipy_and_scikit_learn(table, factor):
    found = [float(measure(table * factor)) for measure in MEASURES]
    assert found == pytest.approx(references(table * factor), rel=1e-4, abs=2e-6)


@pytest.mark.parametrize("shape", [(2, 2), (3, 2), (8, 5), (8, 100), (64, 100)])
def test_chi_squared_is_accurate_from_chance_to_certainty(shape):
    rng = np.random.default_rng(0)
    effects = np.geomspace(1e-3, 1, 60).reshape(3, 20, 1, 1)
    tables = rng.poisson(200 * np.exp(effects * rng.normal(size=(3, 20, *shape)))) + 1
    expected = [[surprise(table) for table in some] for some in tables]
    np.testing.assert_allclose(disparity.chi_squared(tables), expected, rtol=3e-4, atol=1e-6)


@pytest.mark.parametrize("measure", MEASURES)
def test_tables_of_1e8_counts_stay_finite_and_in_order(measure):
    shifts = np.geomspace(100, 25e6, 40).round()[:, None, None]
    scores = measure((25e6 + shifts * [[1, -1], [-1, 1]]).astype(np.int32))
    assert np.isfinite(scores).all()
    assert (np.diff(scores) > 0).all()


def test_a_tiny_region_beside_a_huge_one_keeps_its_entropy():
    table = np.array([[5 * 10**7, 5 * 10**7], [3, 0]])
    assert disparity.gain_ratio(table) == pytest.approx(references(table)[2], rel=1e-3)


@pytest.mark.parametrize("measure", MEASURES)
def test_empty_regions_change_nothing_and_have_finite_gradients(measure):
    table = np.float32([[3, 0], [0, 3], [0, 6]])
    padded = np.pad(table, [(1, 2), (0, 1)])
    assert measure(padded) == pytest.approx(float(measure(table)), rel=1e-6)
    assert measure(0 * padded) == 0
    assert np.isfinite(jax.grad(measure)(padded)).all()
