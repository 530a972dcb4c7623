"""First fits, compilation included, and peak memory."""

import pytest
from threadpoolctl import threadpool_limits

from bench import fresh
from bench.peers import scikit
from bench.report import US
from bench.tables import blobs
from jaxclust import GAKREM, datasets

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
