"""Contingency tables, and the searches for centroids."""

import itertools

import jax
import numpy as np
import pytest
from sklearn.model_selection import StratifiedKFold, cross_val_score

from bench.peers import loops
from bench.report import TALLIES, US
from bench.tables import blobs
from jaxclust import DirectedSegmentation, directed

N_CLASSES, N_TRIALS, N_SEEDS = 4, 10_000, 15
# Rows, columns, candidates, centroids, and whether rows are weighted.
SHAPES = [(2048, 4, 4096, 8, False), (16384, 4, 2048, 8, False), (16384, 32, 2048, 8, False)]
OTHERS = [(16384, 4, 1024, 16, False), (16384, 4, 256, 64, False), (16384, 4, 2048, 8, True)]
SEARCH, ACCURACY = "The default search", "Cross-validated accuracy"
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
    ours, theirs = (part.set_index("case") for _, part in results.groupby(results.who != US))
    is_level = ours.score >= theirs.score * (1 - 1e-6)
    wins = [
        np.mean(np.c_[a] >= np.array(b) * (1 - 1e-6))
        for a, b in zip(ours._all, theirs._all, strict=True)
    ]
    return [
        f"Median score at least as high on {is_level.sum()} of {len(ours)}, and no more time on "
        f"{sum(theirs.ratio >= 1)}. At least as high in {np.mean(wins):.1%} of all pairs of "
        f"seeds, and {np.min(wins):.0%} on the worst set."
    ]


TALLIES[SEARCH] = tally_search
TALLIES[ACCURACY] = lambda results: [
    f"Means: {results[['directed', 'refined', 'k-means']].mean().round(3).to_dict()}. Directed is "
    f"ahead of k-means on {sum(results.directed > results['k-means'])} sets, and behind on "
    f"{sum(results.directed < results['k-means'])}."
]


@pytest.mark.parametrize("search", ["genetic", "random"])
@labelled
def test_default_search(measure, table, search):
    (X, y), seeds, scores = table.load(), itertools.count(), []

    def run():
        model = DirectedSegmentation(search=search, n_trials=N_TRIALS, random_state=next(seeds))
        scores.append(model.fit(X, y).score_)

    def describe(_):
        return {"score": float(np.median(scores)), "_all": scores}

    who = US if search == "genetic" else f"{N_TRIALS} random trials"
    measure(SEARCH, table.name, who, run, describe, rounds=N_SEEDS - 1, compiles=True)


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
