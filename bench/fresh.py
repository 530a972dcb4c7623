"""Work in a new process, which has compiled nothing and whose peak memory is its own."""

import multiprocessing
import resource
import sys
from concurrent.futures import ProcessPoolExecutor


def process():
    """An executor with one new worker."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def peak_gigabytes():
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return round(peak * (1 if sys.platform == "darwin" else 1024) / 1e9, 2)
