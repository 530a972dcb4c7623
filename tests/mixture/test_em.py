import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxclust import mixture
from tests.oracles import TYPES, as_matrices, blobs, scikit_em, start_at

seeds = st.integers(0, 2**16)


@pytest.mark.parametrize("covariance_type", TYPES)
@pytest.mark.parametrize("shape", [(513, 1, 2), (32769, 3, 4), (1025, 20, 3)])
def test_matches_scikit_learn_from_the_same_start(covariance_type, shape):
    X = blobs(*shape, gap=3)[0] * np.linspace(1, 3, shape[1]) + 5
    start = start_at(X[: shape[2]], 9)
    expected, curve = scikit_em(start, X, 12, covariance_type)
    fitted, history = mixture.em(start, X, n_steps=12, covariance_type=covariance_type)
    np.testing.assert_allclose(history, curve, atol=1e-4, rtol=0)
    for found, wanted in zip(fitted, expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=2e-3)


@pytest.mark.parametrize("covariance_type", ["diag", "spherical"])
def test_variances_stand_for_diagonal_matrices(covariance_type):
    X = blobs(300, 3, 3, gap=3)[0] * [1, 2, 3]
    start = start_at(X[:3], 9)
    compact = start._replace(covariances=np.full((3, 3), 9.0))
    fitted, _ = mixture.em(compact, X, n_steps=5, covariance_type=covariance_type)
    expected = scikit_em(start, X, 5, covariance_type)[0].covariances
    assert fitted.covariances.shape == (3, 3)
    np.testing.assert_allclose(as_matrices(fitted.covariances, fitted.means), expected, rtol=1e-3)


def test_each_candidate_of_a_batch_runs_as_if_alone_whatever_its_unused_slots_hold():
    X, _ = blobs(700, 2, 4, gap=4)
    starts = start_at(X[:24].reshape(2, 3, 4, 2).copy(), 4)
    starts.weights[1, 2] = [0.5, 0, 0.5, 0]
    starts.means[1, 2, 1] = np.nan
    fitted, history = mixture.em(starts, X, n_steps=6, tile_bytes=2**14)
    assert history.shape == (2, 3, 6)
    for index in np.ndindex(2, 3):
        alone = start_at(starts.means[index][starts.weights[index] > 0], 4)
        np.testing.assert_allclose(history[index], scikit_em(alone, X, 6, "full")[1], atol=1e-4)
    assert fitted.weights[1, 2, 1::2].tolist() == [0, 0]


@given(seeds)
def test_a_weight_is_a_repeat_and_zero_is_absence(seed):
    X, _ = blobs(150, 2, 3, seed, gap=4)
    start, weights = start_at(X[:3].copy(), 4), np.random.default_rng(seed).integers(0, 4, 150)
    X[weights == 0] = 1e30
    curve = scikit_em(start, np.repeat(X, weights, axis=0), 5, "full")[1]
    np.testing.assert_allclose(
        mixture.em(start, X, n_steps=5, weights=weights)[1], curve, atol=1e-4
    )


@given(seeds, st.integers(-8, 8))
def test_units_and_the_order_of_rows_and_columns_change_nothing(seed, power):
    X, _ = blobs(150, 2, 3, seed, gap=4)
    scale = 10.0**power
    moved = np.random.default_rng(seed).permutation((X[:, ::-1] + 7) * scale)
    before = mixture.em(start_at(X[:3], 4), X, n_steps=5)[1]
    after = mixture.em(start_at((X[:3, ::-1] + 7) * scale, 4 * scale**2), moved, n_steps=5)[1]
    np.testing.assert_allclose(np.asarray(after) + 2 * np.log(scale), before, atol=1e-4)
    assert np.diff(before).min() > -1e-5


def test_float64_is_used_where_it_is_enabled():
    X, _ = blobs(300, 2, 3, gap=3)
    start = start_at(X[:3], 4)
    with jax.enable_x64():
        history = np.asarray(mixture.em(start, X, n_steps=5)[1])
    np.testing.assert_allclose(history, scikit_em(start, X, 5, "full")[1], atol=1e-10, rtol=0)


def test_memory_does_not_grow_with_rows_times_candidates():
    X = jax.ShapeDtypeStruct((2**18, 8), np.float32)
    run = jax.jit(lambda starts, X: mixture.em(starts, X, n_steps=2))
    compiled = run.lower(start_at(np.zeros((256, 16, 8)), 1), X).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 2**27


def test_mismatched_shapes_are_named():
    with pytest.raises(ValueError, match="X has 3 columns, but the mixture has 2"):
        mixture.em(start_at(np.eye(2), 1), np.eye(3), n_steps=1)
    with pytest.raises(ValueError, match="A Mixture holds"):
        mixture.em(mixture.Mixture(np.ones(3), np.eye(2), np.eye(2)), np.eye(2), n_steps=1)
