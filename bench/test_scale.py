"""Tables on disk, and GAKREM on ten million rows."""

import timeit
import warnings

import jax
import numpy as np
import pytest

from bench import fresh
from bench.report import US
from bench.tables import blobs
from jaxclust import GAKREM, GaussianMixture, KMeans, kmeans, mixture

N_ROWS, K = 50_000_000, 16
IN_MEMORY = 2**22


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("scale") / "rows.npy"
    rows, means = np.lib.format.open_memmap(path, "w+", "f4", (N_ROWS, 8)), blobs(K * 99, 8, K)
    means = np.array([means[0][means[1] == j].mean(0) for j in range(K)])
    rng = np.random.default_rng(1)
    for part in np.split(rows, 50):
        part[:] = means[rng.integers(K, size=len(part))] + rng.standard_normal(part.shape, "f4")
    rows.flush()
    yield path
    path.unlink()


def fit_from_disk(path, name):
    X = np.load(path, mmap_mode="r")
    model = (KMeans if name == "KMeans" else GaussianMixture)(K, random_state=0).fit(X)
    total = model.counts_.sum() if name == "KMeans" else model.n_samples_seen_
    beyond = round(fresh.peak_gigabytes() - X.nbytes / 1e9, 2)
    return {"passes": model.n_iter_, "rows counted": total, "GB beyond the file": beyond}


@pytest.mark.parametrize("name", ["GaussianMixture", "KMeans"])
def test_from_disk(measure, file, name):
    with fresh.process() as worker:
        job = "50 million x 8 from disk, in a new process"
        measure(
            job, name, US, lambda: worker.submit(fit_from_disk, file, name).result(), dict, rounds=1
        )


@pytest.mark.parametrize("name", ["GaussianMixture", "KMeans"])
def test_one_pass(measure, file, name):
    """A pass is the difference between two fits that differ only in their steps."""
    X = np.load(file, mmap_mode="r")
    resident, key = jax.device_put(X[:IN_MEMORY]), jax.random.key(0)
    # All the first centres lie in one cluster, so that neither method converges early.
    start = X[np.argsort(np.linalg.norm(X[:2000] - X[0], axis=1))[:K]]

    def from_disk(n):
        if name == "KMeans":
            return KMeans(K, init=start, max_iter=n, tol=0).fit(X).n_iter_
        return GaussianMixture(K, means_init=start, max_iter=n, tol=0).fit(X).n_iter_

    def in_memory(n):
        if name == "KMeans":
            return int(kmeans.fit(key, resident, K, init=start, max_steps=n, tol=0.0).n_steps)
        init = mixture.Mixture(None, start, None)
        return int(mixture.fit(key, resident, K, init=init, max_steps=n, tol=0.0).n_steps)

    def nanoseconds(fit, n_rows, repeat):
        def run(n):
            assert fit(n) == n

        run(1)
        short, long = (
            min(timeit.repeat(lambda n=n: run(n), number=1, repeat=repeat)) for n in (1, 6)
        )
        return 2e8 * (long - short) / n_rows

    def both():
        with warnings.catch_warnings(action="ignore"):
            disk, memory = nanoseconds(from_disk, N_ROWS, 1), nanoseconds(in_memory, IN_MEMORY, 3)
        return {"disk, ns a row": disk, "memory, ns a row": memory, "disk / memory": disk / memory}

    measure("One pass", name, US, both, dict, rounds=1)


@pytest.mark.parametrize("n_rows", [10**6, 10**7])
def test_gakrem_rows(measure, n_rows):
    """Twelve clusters, and a thirteenth with a thousandth of the rows."""
    X = blobs(n_rows, 8, 12)[0]
    X[::1000] = np.random.default_rng(1).normal(3, 1, (n_rows // 1000, 8))

    def describe(model):
        return {"k": model.n_components_, "least weight": model.weights_.min()}

    fit = GAKREM(random_state=0).fit
    measure("GAKREM", f"{n_rows} x 8", US, lambda: fit(X), describe, rounds=1, compiles=True)
