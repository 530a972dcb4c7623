"""TClass against aeon's RDST and MiniRocket."""

import os
import timeit
import tracemalloc

import numpy as np
import pytest
from aeon.classification.convolution_based import MiniRocketClassifier
from aeon.classification.shapelet_based import RDSTClassifier
from sklearn.model_selection import StratifiedKFold, cross_val_score

from bench import fresh, report, series
from bench.report import US
from jaxclust import TClassClassifier, datasets

JOB = "Series: fit and predict"
MODELS = {
    US: TClassClassifier,
    "RDST": lambda **seed: RDSTClassifier(n_jobs=os.cpu_count(), **seed),
    "MiniRocket": lambda **seed: MiniRocketClassifier(n_jobs=os.cpu_count(), **seed),
}


def tally(results):
    univariate = results[~results.case.isin(series.OTHERS)]
    return [
        f"{who}: mean accuracy {mean:.4f} on the univariate sets"
        for who, mean in univariate.groupby("who").accuracy.mean().items()
    ]


report.TALLIES[JOB] = tally


def pytest_generate_tests(metafunc):
    if "name" in metafunc.fixturenames:
        folder = metafunc.config.getoption("data")
        metafunc.parametrize("name", series.names(folder) if folder else [])


@pytest.mark.parametrize("who", MODELS)
def test_archive(measure, request, name, who):
    """The accuracy is the mean over three seeds, which are the timed rounds."""
    train, (X, y) = (
        series.load(request.config.getoption("data"), name, s) for s in ("TRAIN", "TEST")
    )
    if who == "MiniRocket" and isinstance(X, list):
        pytest.skip("MiniRocket needs series of one length")
    scores = []

    def run():
        scores.append(np.mean(MODELS[who](random_state=len(scores)).fit(*train).predict(X) == y))

    measure(
        JOB,
        name,
        who,
        run,
        lambda _: {"accuracy": round(np.mean(scores[1:]), 4)},
        rounds=3,
        compiles=True,
    )


@pytest.mark.parametrize("who", [US, "published", "published, k-means regions"])
def test_cbf(measure, who):
    """The thesis's protocol, on three generated sets."""

    def run():
        model = TClassClassifier(random_state=0)
        if who != US:
            search = "kmeans" if "k-means" in who else "directed"
            model = TClassClassifier.as_published(search=search, random_state=0)
        sets = [datasets.make_cbf(266, random_state=seed) for seed in (101, 102, 103)]
        scores = [cross_val_score(model, X, y, cv=StratifiedKFold(10)) for X, y in sets]
        return {"error, %": round(100 * (1 - np.mean(scores)), 2)}

    measure("CBF", "798 series, 10 folds", who, run, dict, rounds=1)


@pytest.mark.parametrize("search", ["directed", "kmeans"])
def test_published_regions(measure, request, search):
    if not (folder := request.config.getoption("data")):
        pytest.skip("needs --data")

    def accuracy(name):
        model = TClassClassifier.as_published(search=search, random_state=0)
        return model.fit(*series.load(folder, name, "TRAIN")).score(
            *series.load(folder, name, "TEST")
        )

    def run():
        return {
            "accuracy": np.mean(
                [accuracy(n) for n in series.names(folder) if n not in series.OTHERS]
            )
        }

    measure("The published pipeline", "univariate sets", search, run, dict, rounds=1)


def grow(n_series, n_frames):
    X, y = datasets.make_cbf(n_series // 3, random_state=0)
    X = np.tile(X, n_frames // 128) + np.random.default_rng(0).normal(size=(len(X), n_frames))
    model = TClassClassifier(random_state=0)
    seconds = min(timeit.repeat(lambda: model.fit(X, y).predict(X), number=1, repeat=3))
    tracemalloc.start()
    model.fit(X, y).predict(X)
    arrays = round(tracemalloc.get_traced_memory()[1] / 1e6)
    return {
        "warm, s": round(seconds, 3),
        "host arrays, MB": arrays,
        "peak, GB": fresh.peak_gigabytes(),
    }


@pytest.mark.parametrize("shape", [(300, 256), (3000, 256), (300, 2560)], ids=str)
def test_growth(measure, shape):
    with fresh.process() as worker:
        measure(
            "Series: growth",
            str(shape),
            US,
            lambda: worker.submit(grow, *shape).result(),
            dict,
            rounds=1,
        )
