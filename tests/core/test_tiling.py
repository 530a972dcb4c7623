import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxclust.core import arrays, tiling
from jaxclust.core.backend import CPU, Backend


@pytest.mark.parametrize(("n_rows", "tile_rows"), [(1, 16), (16, 16), (17, 16), (129, 32)])
def test_a_pass_sees_each_row_once(n_rows, tile_rows):
    X = np.random.default_rng(0).integers(-9, 9, (n_rows, 3), np.int32)
    rows = tiling.tile(jnp.asarray(X), tiling.Plan(CPU, tile_rows))
    np.testing.assert_array_equal(tiling.fold(lambda x: x.sum(-1), rows), X.sum(0))
    np.testing.assert_array_equal(tiling.map_rows(lambda x: 2 * x, rows, n_rows), 2 * X)


def test_a_pass_skips_the_tiles_past_the_rows_in_use():
    rows = tiling.tile(jnp.ones(64), tiling.Plan(CPU, 16), jnp.int32(17))
    assert tiling.fold(jnp.sum, rows) == 32


def test_blocks_keep_the_candidates_order():
    np.testing.assert_array_equal(
        tiling.map_blocks(jnp.square, jnp.arange(7), 3), np.arange(7) ** 2
    )


@given(st.integers(1, 10**8), st.integers(1, 10**5), st.integers(1, 512), st.integers(18, 28))
def test_a_plan_keeps_to_its_memory_bound(n_rows, n_candidates, k, log_bytes):
    plan = tiling.plan(Backend.of(None, 2**log_bytes), n_rows, n_candidates, k)
    assert 1 <= plan.block <= n_candidates
    assert 4 * (plan.tile_rows - 15) * plan.block * k <= 2**log_bytes


@pytest.mark.parametrize("k", [1, 2, 17, 48, 49, 100])
def test_leading_reductions_match_numpy_with_ties(k):
    array = np.random.default_rng(k).integers(0, 4, (k, 50)).astype(np.float32)
    np.testing.assert_array_equal(arrays.first_least(jnp.asarray(array)), array.argmin(0))
    np.testing.assert_array_equal(arrays.reduce_leading(jnp.add, jnp.asarray(array)), array.sum(0))
