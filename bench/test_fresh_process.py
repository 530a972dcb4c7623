"""First fits, compilation included, and peak memory."""

import timeit

import pytest
from threadpoolctl import threadpool_limits

from bench import fresh
from bench.peers import scikit
from bench.report import US
from bench.tables import blobs
from jaxclust import GAKREM, DirectedSegmentation, GaussianMixture, KMeans, datasets

MAX_K, FIRST_EVER = 12, f"{US}, nothing stored"
TABLES = {
    "faithful": (datasets.load_faithful(), 2),
    "600 x 3": (blobs(600, 3, 4)[0].astype(float), 4),
}


def fit_small(name, table, who):
    X, k = TABLES[table]
    if who.startswith(US):
        models = {"GAKREM": GAKREM(), "GaussianMixture": GaussianMixture(k), "KMeans": KMeans(k)}
        models[name].set_params(random_state=0).fit(X)
        return
    with threadpool_limits(1 if "one thread" in who else None):
        scikit.sweep(X, MAX_K)


def fit_a_million():
    model = GAKREM(max_components=32, random_state=0).fit(blobs(10**6, 8, 12)[0])
    return {"k": model.n_components_, "true k": 12, "peak, GB": fresh.peak_gigabytes()}


def segment(n_rows, search):
    X, y = blobs(n_rows, 8, 10)
    model = DirectedSegmentation(search=search, random_state=0).fit(X, y)
    seconds = min(timeit.repeat(lambda: model.fit(X, y), number=1, repeat=3))
    return {"warm fit, s": round(seconds, 3), "peak, GB": fresh.peak_gigabytes()}


def imported():
    """Unpickling this function makes a worker import everything above."""


@pytest.mark.parametrize(
    ("name", "who"),
    [(name, who) for name in ("GAKREM", "GaussianMixture", "KMeans") for who in (US, FIRST_EVER)]
    + [("GAKREM", "sklearn_10"), ("GAKREM", "sklearn_10, one thread")],
)
@pytest.mark.parametrize("table", TABLES)
def test_first_fit(measure, table, name, who):
    if who == US:
        with fresh.process() as earlier:
            earlier.submit(fit_small, name, table, who).result()
    with fresh.process() as worker:
        worker.submit(imported).result()
        job, case = "First fit in a new process", f"{name}, {table}"
        measure(
            job, case, who, lambda: worker.submit(fit_small, name, table, who).result(), rounds=1
        )


def test_memory(measure):
    with fresh.process() as worker:
        job = "GAKREM, memory of the whole process"
        measure(
            job,
            "1000000 x 8, k <= 32",
            US,
            lambda: worker.submit(fit_a_million).result(),
            dict,
            rounds=1,
        )


@pytest.mark.parametrize("search", ["genetic", "random"])
@pytest.mark.parametrize("n_rows", [10**5, 10**6])
def test_directed_memory(measure, n_rows, search):
    with fresh.process() as worker:
        job, case = "DirectedSegmentation, a whole process", f"{n_rows} x 8, 10 classes, {search}"
        measure(
            job, case, US, lambda: worker.submit(segment, n_rows, search).result(), dict, rounds=1
        )
