"""Every method beside scikit-learn's, from 100 to 10 million rows and 1 to 512 columns."""

import functools
import os
import subprocess
import sys
import timeit
import warnings
from importlib.resources import files

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import gmean
from sklearn import cluster

import jaxclust
from bench import report
from bench.peers.scikit import FromGivenStart, best_threads
from bench.report import US
from bench.tables import blobs

PEER = "scikit-learn"
N_STEPS = 10
# Rows, columns and k.
SHAPES = [
    (100, 1, 2),
    (1001, 3, 5),
    (9973, 7, 24),
    (3001, 512, 2),
    (20_011, 100, 4),
    (50_021, 30, 10),
    (200_003, 12, 64),
    (60_013, 24, 1024),
    (10_000_019, 3, 6),
]
MIXED = [shape for shape in SHAPES if np.prod(shape) < 2e8 and shape[0] < 10**6]
JOBS = ("Width: k-means", "Width: mixtures")


def tally(results):
    slow = results[(results.who == PEER) & (results.seconds >= 0.01)].ratio
    return [
        f"{len(slow)} cells take the peer 10 ms or more: geometric mean {gmean(slow):.2f}, "
        f"{np.sum(slow < 0.9)} below 0.9"
    ]


report.TALLIES.update(dict.fromkeys(JOBS, tally))


@functools.lru_cache(1)
def table(shape):
    """Overlapping clusters, on which no fit converges within its steps."""
    X, labels = blobs(*shape)
    noise = np.random.default_rng(1).standard_normal(X.shape, np.float32)
    return X + np.float32(3 * shape[1] ** 0.5) * noise, labels


def compare(measure, job, case, who, run):
    with warnings.catch_warnings(action="ignore"):
        if who == US:
            measure(job, case, who, run, rounds=3 if "10000019" in case else 11, compiles=True)
            return
        with best_threads(run):
            measure(job, case, who, run, rounds=1 if "10000019" in case else 3)


@pytest.mark.parametrize("who", [US, PEER])
@pytest.mark.parametrize("work", ["fit", "weighted fit", "predict", "transform", "score"])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_kmeans_width(measure, shape, work, who):
    X, k = table(shape)[0], shape[2]
    weights = np.float32(np.arange(len(X)) % 3 + 1) if "weighted" in work else None
    kind = jaxclust.KMeans if who == US else cluster.KMeans
    model = kind(k, init=X[:k], n_init=1, max_iter=N_STEPS, tol=0)
    if "fit" in work:
        run = functools.partial(model.fit, X, sample_weight=weights)
    else:
        run = functools.partial(getattr(model.fit(X), work), X)
    compare(measure, JOBS[0], f"{shape} {work}", who, run)


@pytest.mark.parametrize("who", [US, PEER])
@pytest.mark.parametrize("work", ["full", "tied", "diag", "spherical", "predict_proba", "score"])
@pytest.mark.parametrize("shape", MIXED, ids=str)
def test_mixture_width(measure, shape, work, who):
    """Fits of each covariance type, and the methods of a full one."""
    X, (_, d, k) = table(shape)[0], shape
    ones = {"tied": np.eye(d), "diag": np.ones((k, d)), "spherical": np.ones(k)}
    is_fit = work in (*ones, "full")
    model = (jaxclust.GaussianMixture if who == US else FromGivenStart)(
        k,
        covariance_type=work if is_fit else "full",
        weights_init=np.full(k, 1 / k),
        means_init=X[:k],
        precisions_init=ones.get(work, np.tile(np.eye(d), (k, 1, 1))) / X.var() / d**0.5,
        max_iter=N_STEPS if is_fit else 1,
        tol=0,
        reg_covar=1e-2,
    )
    with warnings.catch_warnings(action="ignore"):
        run = functools.partial(model.fit if is_fit else getattr(model.fit(X), work), X)
    compare(measure, JOBS[1], f"{shape} {work}", who, run)


@pytest.mark.parametrize("who", [US, PEER])
@pytest.mark.parametrize("name", ["KMeans", "GaussianMixture"])
def test_one_row(measure, name, who):
    X = blobs(2000, 8, 6)[0].astype(float)
    home = (
        jaxclust if who == US else cluster if name == "KMeans" else sys.modules["sklearn.mixture"]
    )
    model = getattr(home, name)(6, random_state=0).fit(X)

    def thousand():
        return timeit.timeit(lambda: model.predict(X[:1]), number=1000)

    compare(measure, "1000 predictions of one row", name, who, thousand)


SWEEP = """
import sys, numpy as np
from sklearn.mixture import GaussianMixture
X = np.loadtxt(sys.argv[1], delimiter=",", skiprows=1)
print(min(GaussianMixture(k, n_init=10, random_state=0).fit(X).bic(X) for k in range(1, 13)))
"""
FAITHFUL = str(files("jaxclust.datasets") / "faithful.csv")
PROCESSES = {
    ("import", US): ["-c", "import jaxclust"],
    ("import", "import jax"): ["-c", "import jax"],
    ("--help", US): ["-m", "jaxclust", "--help"],
    ("--help", "import jax"): ["-c", "import jax"],
    ("cluster", US): ["-m", "jaxclust", "cluster", FAITHFUL],
    ("cluster", "sweep"): ["-c", SWEEP, FAITHFUL],
    ("cluster", "sweep, one thread"): ["-c", SWEEP, FAITHFUL],
}


@pytest.mark.parametrize(("case", "who"), PROCESSES)
def test_whole_process(measure, case, who):
    settings = os.environ | ({"OMP_NUM_THREADS": "1"} if "one thread" in who else {})
    command = [sys.executable, *PROCESSES[case, who]]
    run = functools.partial(subprocess.check_output, command, env=settings)
    measure("A whole process", case, who, run, rounds=3, compiles=True)


@pytest.mark.parametrize(
    "shape", [(32_771, 8, 16, 32), (20_011, 16, 12, 16), (10_007, 32, 8, 16)], ids=str
)
def test_share_of_the_product_rate(measure, shape):
    n_rows, d, k, n_candidates = shape
    X = jax.device_put(blobs(n_rows, d, k)[0])
    starts = jaxclust.mixture.Mixture(
        jnp.full((n_candidates, k), 1 / k),
        X[np.random.default_rng(1).integers(n_rows, size=(n_candidates, k))],
        jnp.tile(16 * jnp.eye(d), (n_candidates, k, 1, 1)),
    )
    square, product = jnp.ones((2048, 2048)), jax.jit(jnp.matmul)

    def run():
        return jaxclust.mixture.em(starts, X, n_steps=N_STEPS, reg_covar=1e-6)

    def rate(function, operations):
        best = min(timeit.repeat(lambda: jax.block_until_ready(function()), number=1, repeat=7))
        return operations / best / 1e9

    def describe(_):
        ours = rate(run, 4 * N_STEPS * n_rows * k * n_candidates * (d + 1) * (d + 2) / 2)
        peak = rate(lambda: product(square, square), 2 * 2048**3)
        return {"GFLOP/s": round(ours), "product": round(peak), "share": round(ours / peak, 2)}

    measure("Batched EM against a square product", str(shape), US, run, describe, compiles=True)
