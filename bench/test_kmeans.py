"""k-means: the search for the optimum, and Lloyd's step alone."""

import itertools

import faiss
import jax
import numpy as np
import pytest
from bkmeans import BKMeans
from sklearn import cluster

from bench.peers.scikit import best_threads
from bench.report import US
from bench.tables import blobs
from jaxclust import KMeans, kmeans

N_STEPS = 10
# The errors that Lloyd's steps reach from the true centres.
BEST_KNOWN = {
    "sipu_s1": 8.91765e12,
    "sipu_s2": 1.32792e13,
    "sipu_s3": 1.68896e13,
    "sipu_s4": 1.57056e13,
    "sipu_a1": 1.21463e10,
    "sipu_a2": 2.02867e10,
    "sipu_a3": 2.89374e10,
    "sipu_d31": 3393.32,
    "sipu_unbalance": 2.14492e11,
    "sipu_birch1": 9.27729e13,
    "sipu_birch2": 4.56724e11,
}
SEARCHES = {
    US: KMeans,
    "bkmeans": lambda k, **options: BKMeans(n_clusters=k, **options),
    "scikit-learn, n_init=10": lambda k, **options: cluster.KMeans(k, n_init=10, **options),
}


@pytest.mark.parametrize("who", SEARCHES)
@pytest.mark.sets(lambda table: table.name in BEST_KNOWN)
def test_optimum(measure, table, who):
    (X, labels), seeds, excess = table.load(), itertools.count(), []
    k, rounds = len(set(labels)), 10 if who == US or len(X) < 10**4 else 3

    def run():
        model = SEARCHES[who](k, random_state=next(seeds)).fit(X)
        excess.append(100 * (model.inertia_ / BEST_KNOWN[table.name] - 1))

    def describe(_):
        timed = np.array(excess[-rounds:])
        return {"within 0.1%": f"{sum(timed <= 0.1)}/{rounds}", "worst, %": timed.max().round(3)}

    with best_threads(lambda: cluster.KMeans(k, random_state=0).fit(X)):
        measure("KMeans", table.name, who, run, describe, rounds=rounds, compiles=who == US)


@pytest.mark.parametrize("who", [US, "jaxclust's estimator", "scikit-learn", "faiss"])
@pytest.mark.parametrize("shape", [(131072, 16, 32), (131072, 128, 256)], ids=str)
def test_lloyd(measure, shape, who):
    X, k = blobs(*shape[:2], 5)[0], shape[2]
    start, on_device = X[:k].copy(), jax.device_put(X)

    def run():
        if who == US:
            options = {"init": start, "max_steps": N_STEPS, "tol": 0.0}
            return kmeans.fit(jax.random.key(0), on_device, k, **options)
        if who == "faiss":
            model = faiss.Kmeans(shape[1], k, niter=N_STEPS, max_points_per_centroid=len(X))
            model.train(X, init_centroids=start)
            return model.assign(X)[0].sum()
        kind = cluster.KMeans if who == "scikit-learn" else KMeans
        return kind(k, init=start, max_iter=N_STEPS, tol=0).fit(X).inertia_

    def describe(result):
        return {"inertia": float(getattr(result, "inertia", result))}

    measure(f"{N_STEPS} Lloyd steps", str(shape), who, run, describe, rounds=9, compiles=True)
