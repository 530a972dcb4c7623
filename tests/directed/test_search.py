import itertools
import math

import jax
import numpy as np
import pytest
from scipy import stats

from jaxclust import directed, disparity
from tests.oracles import blobs, contingency

KEY = jax.random.key(0)
HAPPY = [(3, 3), (4, 4), (3, 3)]
ANGRY = [(3, 1), (6, 1), (9, 4), (2, 1), (5, 1), (12, 3), (2, 2), (6, 1), (9, 3)]


def ranking(X, y, sizes):
    """Every subset's score, and its probability under the sampler."""
    subsets = [s for size in sizes for s in itertools.combinations(range(len(X)), size)]
    padded = [[*subset, *[-1] * (max(sizes) - len(subset))] for subset in subsets]
    scores = np.asarray(disparity.chi_squared(contingency(X / X.std(0), y, padded, y.max() + 1)))
    return scores, np.array([1 / len(sizes) / math.comb(len(X), len(s)) for s in subsets])


@pytest.mark.parametrize("search", ["genetic", "random", "exhaustive"])
def test_the_support_calls_take_three_centroids(search):
    found = directed.search(KEY, HAPPY + ANGRY, [0] * 3 + [1] * 9, n_classes=2, search=search)
    assert (found.n_regions, found.score) == (3, pytest.approx(6.0, abs=1e-4))
    np.testing.assert_array_equal(found.centroids[:3], np.array(HAPPY + ANGRY)[found.indices[:3]])
    assert (found.indices[3:] == -1).all()


@pytest.mark.parametrize("seed", range(4))
def test_the_exhaustive_search_finds_the_best_of_all(seed):
    X, y = blobs(17, 2, 3, seed, gap=1)
    found = directed.search(KEY, X, y, n_classes=3, max_regions=4, search="exhaustive")
    assert found.score == pytest.approx(ranking(X, y, [2, 3, 4])[0].max(), rel=1e-5)


@pytest.mark.parametrize(("n_trials", "fraction"), [(1, 0.3), (20, 0.03), (300, 0.002)])
def test_random_search_hits_the_top_fraction_as_often_as_it_should(n_trials, fraction):
    X, y = blobs(17, 2, 3, gap=1)
    scores, chances = ranking(X, y, [2, 3, 4])
    bar = np.quantile(scores, 1 - fraction, weights=chances, method="inverted_cdf") - 1e-4
    options = {"n_classes": 3, "max_regions": 4, "search": "random", "n_trials": n_trials}
    keys = jax.random.split(KEY, 2000)
    hits = sum(float(directed.search(key, X, y, **options).score) >= bar for key in keys)
    expected = directed.confidence(n_trials, chances[scores >= bar].sum())
    assert stats.binomtest(int(hits), 2000, expected).pvalue > 1e-3


def test_the_trial_helpers_invert_one_another():
    assert directed.trials_needed(0.01, 0.99) == 459
    assert directed.trials_needed(directed.top_fraction(1000, 0.95), 0.95) == 1000
    with pytest.raises(ValueError, match="between 0 and 1"):
        directed.trials_needed(5, 0.9)


def test_many_trials_take_no_more_memory():
    X, y = blobs(1000, 2, 3)
    run = jax.jit(lambda n: directed.search(KEY, X, y, n_classes=3, search="random", n_trials=n))
    compiled = run.lower(1).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 2e7
    assert compiled(10**6).score > compiled(1).score


def test_a_sampled_search_finds_a_rare_class_and_reports_all_rows():
    X, y = blobs(40_000, 3, 2, gap=8)
    X[:12], y[:12] = X[:12] / 10 + 30, 2
    found = directed.search(KEY, X, y, n_classes=3)
    np.testing.assert_array_equal(found.table, contingency(X / X.std(0), y, [found.indices], 3)[0])
    assert [0, 0, 12] in found.table.tolist()


def test_too_few_distinct_rows_on_the_device_give_nan():
    found = directed.search(KEY, jax.numpy.ones((12, 2)), [0, 1] * 6, n_classes=2)
    assert np.isnan(found.score)
