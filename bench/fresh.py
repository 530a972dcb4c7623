"""Work in a new process, which has compiled nothing and whose peak memory is its own."""

import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path


def process():
    """An executor with one new worker."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def peak_gigabytes():
    """On Linux. ``getrusage`` would count the peak of the process that started this one."""
    kibibytes = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    return round(int(kibibytes) * 1024 / 1e9, 2)
