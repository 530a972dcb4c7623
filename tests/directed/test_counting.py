import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxclust import directed
from tests.oracles import blobs, contingency

# Columns, slots and classes that reach the fused loop, the product, the loop and several words.
SHAPES = [(1, 3, 2), (4, 8, 3), (20, 8, 5), (3, 19, 40), (7, 64, 3)]


def draw(rng, n_rows, k, n_classes):
    candidates = rng.integers(n_rows, size=(300, k))
    candidates[rng.random(candidates.shape) < 0.3] = -1
    candidates[0] = -1
    return rng.integers(-1, n_classes, n_rows), candidates


@pytest.mark.parametrize(("d", "k", "n_classes"), SHAPES)
@settings(max_examples=4)
@given(st.integers(0, 999), st.sampled_from([2, 4, 40]), st.sampled_from([0, 10**6]))
def test_small_integers_are_exact_with_ties_and_repeats(d, k, n_classes, seed, span, offset):
    rng = np.random.default_rng(seed)
    X = rng.integers(span, size=(257, d)) + offset
    y, candidates = draw(rng, len(X), k, n_classes)
    found = directed.tables(X, y, candidates, n_classes=n_classes)
    assert found.dtype == np.int32
    np.testing.assert_array_equal(found, contingency(X, y, candidates, n_classes))


@pytest.mark.parametrize("d", [2, 20])
@pytest.mark.parametrize(("gap", "unit"), [(3, 1), (1e4, 1), (3, 1e-25), (3, 1e25)])
def test_only_rows_on_a_border_may_differ(d, gap, unit):
    X = (blobs(1025, d, 3, gap=gap)[0] * unit).astype(np.float32)
    y, candidates = draw(np.random.default_rng(0), len(X), 8, 3)
    found = np.array(directed.tables(X, y, candidates, n_classes=3, tile_bytes=2**16))
    certain = contingency(X, y, candidates, 3, margin=1e-5)
    assert (found >= certain).all()
    assert (found.sum(1)[1:] == np.bincount(y + 1)[1:]).all()
    assert certain.sum() > 0.7 * found.sum()


def test_weights_give_float_tables():
    rng = np.random.default_rng(0)
    X, weights = rng.integers(5, size=(500, 3)), rng.random(500) * rng.integers(2, size=500)
    y, candidates = draw(rng, len(X), 10, 20)
    found = directed.tables(X, y, candidates, n_classes=20, weights=weights)
    np.testing.assert_allclose(found, contingency(X, y, candidates, 20, weights), rtol=1e-5)


def test_one_region_of_many_rows_does_not_overflow():
    X, y = np.zeros((2**17 + 1, 1)), np.zeros(2**17 + 1, int)
    assert directed.tables(X, y, [[0, 1]], n_classes=1).tolist() == [[[2**17 + 1], [0]]]


def test_a_cold_soft_table_is_the_hard_one_and_has_gradients():
    X, y = blobs(200, 3, 2, gap=2)
    centroids = np.float32([X[0], X[1], [np.nan] * 3, X[2]])
    soft = directed.soft_table(X, y, centroids, n_classes=2, temperature=1e-4)
    np.testing.assert_allclose(soft, contingency(X, y, [[0, 1, -1, 2]], 2)[0], atol=1e-2)
    slopes = jax.grad(lambda c: directed.soft_table(X, y, c, n_classes=2)[0, 0])(centroids)
    assert np.isfinite(slopes).all()
    assert np.any(slopes, axis=1).tolist() == [True, True, False, True]


@pytest.mark.parametrize(
    ("y", "candidates", "cause"),
    [
        ([0, 1], [[0]], "one class per row"),
        ([0.5, 1, 0], [[0]], "continuous"),
        ([0, 2, 1], [[0]], "below n_classes"),
        ([0, 1, 1], [[3]], "row indices below 3"),
    ],
)
def test_bad_input_is_named(y, candidates, cause):
    with pytest.raises(ValueError, match=cause):
        directed.tables(np.eye(3), y, candidates, n_classes=2)
