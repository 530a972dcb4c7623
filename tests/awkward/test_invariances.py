"""From identical starts, each kernel gives the same up to rounding, however its table is put."""

from typing import NamedTuple

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxclust import directed, gakrem, kmeans, mixture
from tests.oracles import blobs, start_at

N_ROWS = 192


class Case(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    starts: np.ndarray
    scale: float = 1.0
    tile_bytes: int | None = None


def em(X, _, weights, starts, scale, tile_bytes):
    start = start_at(X[starts], 4 * scale**2)
    fitted, curve = mixture.em(start, X, n_steps=4, weights=weights, tile_bytes=tile_bytes)
    return np.r_[fitted.weights, np.asarray(curve) + 3 * np.log(scale)]


def lloyd(X, _, weights, starts, scale, tile_bytes):
    fit = kmeans.fit(
        jax.random.key(0), X, 3, init=X[starts], weights=weights, tile_bytes=tile_bytes
    )
    return float(fit.inertia) / scale**2


def evaluate(X, _, weights, starts, scale, tile_bytes):
    found = gakrem.evaluate(X, starts[None], weights=weights, tile_bytes=tile_bytes)
    return np.asarray(found.log_likelihood) + 3 * np.log(scale)


def tables(X, y, weights, starts, _, tile_bytes):
    return directed.tables(X, y, starts[None], n_classes=3, weights=weights, tile_bytes=tile_bytes)


def row_order(case, rng):
    order = rng.permutation(N_ROWS)
    return Case(case.X[order], case.y[order], case.weights[order], np.argsort(order)[case.starts])


def longer(case, rows, weights):
    """Lengthened to one size, by rows of weight 0 that hold anything."""
    junk = 3 * N_ROWS - len(rows)
    X = np.vstack([case.X[rows], np.full((junk, 3), 1e6)])
    return Case(
        X,
        np.pad(case.y[rows], (0, junk)),
        np.pad(weights, (0, junk)),
        np.searchsorted(rows, case.starts),
    )


def repetition(case, _):
    rows = np.repeat(np.arange(N_ROWS), case.weights.astype(int))
    return longer(case, rows, np.ones(len(rows)))


def scaled(case, rng):
    scale = 10 ** rng.uniform(-8, 8)
    return case._replace(X=case.X * scale, scale=scale)


CHANGES = {
    "row order": row_order,
    "column order": lambda case, rng: case._replace(X=case.X[:, rng.permutation(3)]),
    "shift": lambda case, rng: case._replace(X=case.X + rng.integers(-1000, 1000, 3)),
    "scale": scaled,
    "padding": lambda case, _: longer(case, np.arange(N_ROWS), case.weights),
    "tile size": lambda case, _: case._replace(tile_bytes=2**9),
    "repetition": repetition,
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("kernel", [em, lloyd, evaluate, tables])
@given(st.integers(0, 2**32))
def test_invariance(kernel, change, seed):
    rng, (X, y) = np.random.default_rng(seed), blobs(N_ROWS, 3, 3, seed, gap=5.0)
    # On this grid a shift rounds nothing.
    case = Case(
        np.round(X * 4096) / 4096, y, rng.integers(1, 4, N_ROWS).astype(float), np.arange(3)
    )
    np.testing.assert_allclose(kernel(*CHANGES[change](case, rng)), kernel(*case), rtol=2e-4)
