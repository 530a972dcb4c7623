"""First fits, compilation included, and peak memory."""

import timeit

import pytest
from threadpoolctl import threadpool_limits

from bench import fresh
from bench.peers import scikit
from bench.report import US
from bench.tables import blobs
from jaxclust import GAKREM, DirectedSegmentation, datasets

FAITHFUL_MAX_K = 12


def fit_faithful(who):
    X = datasets.load_faithful()
    if who == US:
        return {"k": GAKREM(random_state=0).fit(X).n_components_}
    with threadpool_limits(1 if "one thread" in who else None):
        return {"k": scikit.sweep(X, FAITHFUL_MAX_K).n_components}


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


@pytest.mark.parametrize("who", [US, "sklearn_10", "sklearn_10, one thread"])
def test_first_fit(measure, who):
    with fresh.process() as worker:
        worker.submit(imported).result()
        job = "First fit in a new process"
        measure(
            job, "faithful", who, lambda: worker.submit(fit_faithful, who).result(), dict, rounds=1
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
