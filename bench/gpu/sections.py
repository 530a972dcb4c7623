"""The checks and the tables. Times are warm medians; a first call is shown apart."""

import functools
import time
from typing import NamedTuple

import jax
import numpy as np

from bench.gpu import peers
from bench.tables import blobs
from jaxclust import directed, gakrem, kmeans, mixture
from jaxclust.core import tiling
from jaxclust.core.backend import Backend

N_STEPS, N_CLASSES = 5, 4


class Sizes(NamedTuple):
    rows: int
    candidates: int
    k: int
    subsets: int
    search_rows: int
    models: str
    tile_factors: tuple


FULL = Sizes(100_000, 1024, 16, 100_000, 20_000, "auto", (1 / 64, 1 / 16, 1 / 4, 2))
SMALL = Sizes(600, 4, 4, 32, 600, "diag", (1 / 64,))


def timed(run):
    """The last result, the first call's seconds, and the warm median. Slow work runs only twice."""
    seconds = []
    while len(seconds) < 2 or (len(seconds) < 6 and sum(seconds[1:]) < 2):
        start = time.perf_counter()
        result = jax.block_until_ready(run())
        seconds.append(time.perf_counter() - start)
    return jax.device_get(result), seconds[0], float(np.median(seconds[1:]))


def table(title, *header):
    print(f"\n## {title}\n\n| {' | '.join(header)} |\n{'|---' * len(header)}|")


def row(*cells):
    print(
        "|", " | ".join(f"{c:.4g}" if isinstance(c, float) else c for c in cells), "|", flush=True
    )


def gap(found, expected):
    """The mean difference, relative to the mean size."""
    return float(np.abs(found - expected).mean() / np.abs(expected).mean())


class Work:
    """The inputs, on the host, and jaxclust's jobs on them."""

    def __init__(self, sizes):
        self.sizes, rng = sizes, np.random.default_rng(1)
        self.X, labels = blobs(sizes.rows, 8, sizes.k)
        self.y = (labels % N_CLASSES).astype(np.int32)
        slots = (sizes.candidates, sizes.k)
        self.starts = mixture.Mixture(
            np.full(slots, 1 / sizes.k, np.float32),
            self.X[rng.integers(sizes.rows, size=slots)],
            np.tile(16 * np.eye(8, dtype=np.float32), (*slots, 1, 1)),
        )
        self.subsets = rng.integers(sizes.rows, size=(sizes.subsets, 8), dtype=np.int32)
        self.wide = blobs(10 * sizes.rows, 32, sizes.k)[0]

    def em(self, some=slice(None), **options):
        starts, X = jax.device_put((tiling.take(self.starts, some), self.X))
        options |= {"n_steps": N_STEPS, "reg_covar": peers.RIDGE}
        return lambda: mixture.em(starts, X, **options)[1][:, -1]

    def tables(self, some=slice(None), **options):
        arrays = jax.device_put((self.X, self.y, self.subsets[some]))
        return lambda: directed.tables(*arrays, n_classes=N_CLASSES, **options)

    def lloyd(self):
        X, key, k = jax.device_put(self.wide), jax.random.key(0), self.sizes.k
        return lambda: kmeans.fit(key, X, k, init=self.wide[:k], max_steps=N_STEPS, tol=0.0).centers

    def gakrem(self):
        X, key = jax.device_put(self.X[: self.sizes.search_rows]), jax.random.key(0)
        options = {"max_components": self.sizes.k + 4, "covariance_type": self.sizes.models}
        return lambda: gakrem.fit(key, X, **options).score

    def directed(self):
        arrays = jax.device_put((jax.random.key(0), self.X, self.y))
        return lambda: directed.search(*arrays, n_classes=N_CLASSES).score


def check_against_the_cpu(work):
    """Kernels from identical starts, and searches by their final scores. Returns what failed."""
    table("Against this machine's CPU", "Job", "Gap", "Repeats", "First, s", "s", "CPU, s", "Ratio")
    checks = {
        "EM, 16 candidates": (functools.partial(work.em, slice(16)), 1e-4),
        "Tables, 1024 subsets": (functools.partial(work.tables, slice(1024)), 1e-3),
        "Lloyd steps": (work.lloyd, 1e-3),
        "GAKREM search": (work.gakrem, 1e-3),
        "Directed search": (work.directed, 0.2),
    }
    for name, (job, allowed) in checks.items():
        found, first, seconds = timed(job())
        repeats = np.array_equal(found, job()())
        with jax.default_device(jax.devices("cpu")[0]):
            expected, _, on_cpu = timed(job())
        difference = gap(found, expected)
        row(name, difference, "yes" if repeats else "NO", first, seconds, on_cpu, on_cpu / seconds)
        if not (difference <= allowed and repeats):
            yield name


def sweep_tiles(work):
    table("Tile sizes", "MB", "EM, s", "Tables, s")
    for factor in work.sizes.tile_factors:
        size = int(factor * Backend.of(None).tile_bytes)
        row(size / 2**20, *(timed(job(tile_bytes=size))[2] for job in (work.em, work.tables)))


def race_peers(work):
    table("Peers on the same device", "Job", "Who", "First, s", "s", "Ratio", "Gap")
    em = (work.starts, work.X, N_STEPS)
    jobs = {
        "Batched EM": (work.em, em, (peers.vmap_em, peers.torch_em, peers.gmmx_em)),
        "Tables": (work.tables, (work.X, work.y, work.subsets, N_CLASSES), (peers.torch_tables,)),
        "Lloyd steps": (
            work.lloyd,
            (work.wide, work.wide[: work.sizes.k], N_STEPS),
            (peers.flash_kmeans,),
        ),
    }
    for name, (ours, arguments, others) in jobs.items():
        expected, first, seconds = timed(ours())
        row(name, "jaxclust", first, seconds, "", "")
        for peer in others:
            try:
                found, first, theirs = timed(peer(*arguments))
            except ImportError as error:
                row(name, peer.__name__, "", "", "", f"not run: {error}")
            else:
                row(name, peer.__name__, first, theirs, theirs / seconds, gap(found, expected))


def run(sizes):
    """Print every section, and return the names of the checks that failed."""
    work = Work(sizes)
    print(f"\n{sizes}, {N_STEPS} steps, default tile {Backend.of(None).tile_bytes / 2**20:g} MB")
    failures = list(check_against_the_cpu(work))
    race_peers(work)
    sweep_tiles(work)
    return failures
