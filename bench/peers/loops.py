"""Contingency tables and random search, as loops in NumPy and in Numba."""

import numba
import numpy as np
from scipy import special

_ROWS = 1024


def numpy_tables(X, y, candidates, n_classes, weights=None):
    """One product, one argmin and one bincount for each candidate."""
    k = candidates.shape[1]
    tables = np.zeros((len(candidates), k * n_classes))
    for table, candidate in zip(tables, candidates, strict=True):
        centroids = X[candidate[candidate >= 0]]
        regions = np.argmin(X @ (-2 * centroids.T) + np.sum(centroids**2, axis=1), axis=1)
        table[:] = np.bincount(regions * n_classes + y, weights, k * n_classes)
    return tables.reshape(-1, k, n_classes)


@numba.njit(parallel=True, fastmath=True)
def numba_tables(X, y, candidates, n_classes, weights=None):
    """Candidates in parallel. Inner loops run along a block of rows in L1, so they vectorise."""
    n_rows, n_columns = X.shape
    columns = np.ascontiguousarray(X.T)
    tables = np.zeros((len(candidates), candidates.shape[1], n_classes))
    for p in numba.prange(len(candidates)):
        table = tables[p]
        least, distance = np.empty(_ROWS, np.float32), np.empty(_ROWS, np.float32)
        region = np.zeros(_ROWS, np.uint32)
        for start in range(0, n_rows, _ROWS):
            size = min(_ROWS, n_rows - start)
            for i in range(size):
                least[i] = 3e38
            for slot, row in enumerate(candidates[p]):
                if row < 0:
                    continue
                for i in range(size):
                    distance[i] = 0
                for j in range(n_columns):
                    values, centre = columns[j, start : start + size], X[row, j]
                    for i in range(size):
                        distance[i] += (values[i] - centre) * (values[i] - centre)
                for i in range(size):
                    region[i] = np.uint32(slot) if distance[i] < least[i] else region[i]
                    least[i] = min(distance[i], least[i])
            classes = y[start : start + size]
            for i in range(size):
                table[region[i], np.uint32(classes[i])] += (
                    1 if weights is None else weights[start + i]
                )
    return tables


def chi_squared(tables):
    """``-ln p`` in float64. Where p underflows, the leading terms of its expansion stand in."""
    regions, classes = tables.sum(2, keepdims=True), tables.sum(1, keepdims=True)
    expected = regions * classes / classes.sum(2, keepdims=True)
    x = np.sum((tables - expected) ** 2 / np.maximum(expected, 1e-300), axis=(1, 2)) / 2
    a = (np.sum(regions > 0, axis=(1, 2)) - 1) * (np.sum(classes > 0, axis=(1, 2)) - 1) / 2
    p = special.gammaincc(a, x)
    with np.errstate(all="ignore"):
        tail = x - a * np.log(x) + special.gammaln(a) + np.log(x + 1 - a)
        return np.where(a > 0, np.where(p > 1e-300, -np.log(p), tail), 0)


@numba.njit
def _draw(rng, n_rows, n_trials, least, most):
    candidates = np.full((n_trials, most), -1, np.int32)
    for candidate in candidates:
        size, filled = least + int(rng.random() * (most - least + 1)), 0
        while filled < size:
            row = int(rng.random() * n_rows)
            if row not in candidate[:filled]:
                candidate[filled] = row
                filled += 1
    return candidates


def numba_search(X, y, n_classes, n_trials, seed=0):
    """The best score among random subsets of 2 to 8 rows."""
    candidates = _draw(np.random.default_rng(seed), len(X), n_trials, 2, 8)
    return chi_squared(numba_tables(X / X.std(axis=0), y, candidates, n_classes)).max()
