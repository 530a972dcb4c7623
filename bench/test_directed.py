"""Contingency tables, and the searches for centroids."""

import itertools
import time

import jax
import numpy as np
import pytest
from scipy.stats import gmean
from sklearn.model_selection import StratifiedKFold, cross_val_score

from bench.peers import loops
from bench.report import TALLIES, US
from bench.tables import blobs
from jaxclust import DirectedSegmentation, directed

N_CLASSES, N_TRIALS, N_SEEDS = 4, 10_000, 15
# Rows, columns, candidates, centroids, and whether rows are weighted.
SHAPES = [(2048, 4, 4096, 8, False), (16384, 4, 2048, 8, False), (16384, 32, 2048, 8, False)]
OTHERS = [(16384, 4, 1024, 16, False), (16384, 4, 256, 64, False), (16384, 4, 2048, 8, True)]
SEARCH, ACCURACY = "The default search, and 10000 random trials", "Cross-validated accuracy"
labelled = pytest.mark.sets(lambda table: table.has_labels)


@pytest.mark.parametrize("who", [US, "NumPy", "Numba"])
@pytest.mark.parametrize("shape", SHAPES + OTHERS, ids=str)
def test_tables(measure, shape, who):
    n_rows, d, n_candidates, k, is_weighted = shape
    (X, y), rng = blobs(n_rows, d, N_CLASSES), np.random.default_rng(1)
    candidates = np.array([rng.choice(n_rows, k, replace=False) for _ in range(n_candidates)])
    arrays = (X, y, candidates, rng.random(n_rows, np.float32) if is_weighted else None)
    if who == US:
        arrays = jax.device_put(arrays)
    count = {US: directed.tables, "NumPy": loops.numpy_tables, "Numba": loops.numba_tables}[who]
    measure(
        "directed.tables" + ("" if shape in SHAPES else ", other cases"),
        str(shape),
        who,
        lambda: count(*arrays[:3], n_classes=N_CLASSES, weights=arrays[3]),
        lambda tables: {"mean of the largest cells": float(np.max(tables, axis=(1, 2)).mean())},
        rounds=3 if who == "NumPy" else 21,
        compiles=who != "NumPy",
    )


@pytest.mark.parametrize("who", [US, "Numba"])
@pytest.mark.parametrize("shape", [shape[:2] for shape in SHAPES], ids=str)
def test_random_search(measure, shape, who):
    X, y = blobs(*shape, N_CLASSES)

    def run():
        if who != US:
            return loops.numba_search(X, y, N_CLASSES, N_TRIALS)
        options = {"n_classes": N_CLASSES, "search": "random", "n_trials": N_TRIALS}
        return directed.search(jax.random.key(0), X, y, **options).score

    job = f"Random search, {N_TRIALS} trials"
    measure(job, str(shape), who, run, lambda s: {"score": float(s)}, rounds=11, compiles=True)


def tally_search(results):
    is_level = results.score >= results["random's"] * (1 - 1e-6)
    times, wins = results["random's time / ours"], results["pairs of seeds won or level"]
    return [
        f"Median score at least as high on {is_level.sum()} of {len(results)}, and in "
        f"{wins.mean():.1%} of pairs of seeds (least {wins.min():.0%}). No more time on "
        f"{sum(times >= 1)}: geometric mean {gmean(times):.2f}, least {times.min():.2f}."
    ]


TALLIES[SEARCH] = tally_search
TALLIES[ACCURACY] = lambda results: [
    f"Means: {results[['directed', 'refined', 'k-means']].mean().round(3).to_dict()}. Directed is "
    f"ahead of k-means on {sum(results.directed > results['k-means'])} sets, and behind on "
    f"{sum(results.directed < results['k-means'])}."
]


@labelled
def test_default_search(measure, table):
    """Fits take milliseconds, so the two searches take turns, and meet the same noise."""
    (X, y), seeds, records = table.load(), itertools.count(), []

    def fit(search, seed):
        start = time.perf_counter()
        model = DirectedSegmentation(search=search, n_trials=N_TRIALS, random_state=seed).fit(X, y)
        return model.score_, time.perf_counter() - start

    def run():
        seed = next(seeds)
        records.append([*fit("genetic", seed), *fit("random", seed)])

    def describe(_):
        ours, our_times, theirs, their_times = np.array(records[1:]).T
        return {
            "our time, s": np.median(our_times).round(4),
            "random's time / ours": (np.median(their_times) / np.median(our_times)).round(2),
            "score": np.median(ours),
            "random's": np.median(theirs),
            "pairs of seeds won or level": np.mean(ours[:, None] >= theirs * (1 - 1e-6)).round(3),
        }

    measure(SEARCH, table.name, US, run, describe, rounds=N_SEEDS, compiles=True)


@labelled
def test_accuracy(measure, table):
    X, y = table.load()
    kinds = {"directed": {}, "refined": {"refine": True}, "k-means": {"search": "kmeans"}}

    def accuracy(options):
        model = DirectedSegmentation(8, 8, random_state=0, **options)
        folds = StratifiedKFold(5, shuffle=True, random_state=0)
        return round(cross_val_score(model, X, y, cv=folds, error_score="raise").mean(), 3)

    def run():
        return {kind: accuracy(options) for kind, options in kinds.items()}

    measure(ACCURACY, table.name, US, run, dict, rounds=1)
