"""The benchmarks' options and fixtures. Each test times one contender on one case."""

import os
import time
from pathlib import Path

import jax
import pytest

from bench import report, tables
from bench.peers import mclust as mclust_peer

_ENTRIES = pytest.StashKey[list]()


def pytest_addoption(parser):
    parser.addoption("--data", type=Path, help="the folder that holds tables/ and peers-tables.csv")


def pytest_configure(config):
    config.stash[_ENTRIES] = []


def pytest_generate_tests(metafunc):
    """Give a test marked ``sets(choose)`` one ``table`` for each name that ``choose`` picks."""
    for mark in metafunc.definition.iter_markers("sets"):
        folder = metafunc.config.getoption("data")
        if folder is None:
            cases = [pytest.param(None, marks=pytest.mark.skip(reason="needs --data"))]
        else:
            catalogue = tables.catalogue(folder)
            cases = [pytest.param(one, id=one.name) for one in catalogue if mark.args[0](one)]
        metafunc.parametrize("table", cases)


@pytest.fixture(autouse=True)
def no_stored_programs(monkeypatch, tmp_path):
    """A first call compiles, whatever an earlier run has left in the user's cache."""
    monkeypatch.setenv("XDG_CACHE_HOME", os.fspath(tmp_path))


@pytest.fixture
def measure(benchmark, request):
    """Time ``run`` and enter it in the report, with the figures that ``describe`` finds.

    With ``compiles``, a first call is made and reported apart from the timed rounds.
    """

    def measure(job, case, who, run, describe=None, *, rounds=5, compiles=False):
        def blocking():
            return jax.block_until_ready(run())

        figures = {}
        if compiles:
            start = time.perf_counter()
            blocking()
            figures["first call, s"] = time.perf_counter() - start
        benchmark.group = f"{job}: {case}"
        result = benchmark.pedantic(blocking, rounds=rounds)
        figures |= describe(result) if describe else {}
        benchmark.extra_info.update(job=job, case=case, who=who, **figures)
        entry = report.Entry(job, case, who, benchmark.stats["median"], figures)
        request.config.stash[_ENTRIES].append(entry)
        return result

    return measure


@pytest.fixture(scope="session")
def mclust():
    if not mclust_peer.is_installed():
        pytest.skip("needs R with mclust (Debian: r-cran-mclust)")
    with mclust_peer.Mclust() as peer:
        yield peer


def pytest_terminal_summary(terminalreporter, config):
    terminalreporter.write(report.render(config.stash[_ENTRIES]))
