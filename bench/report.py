"""The table of ratios and quality."""

import os
import platform
from typing import NamedTuple

import jax
import pandas as pd
import sklearn
from scipy.stats import gmean

US = "jaxclust"
TALLIES = {}
"""For a job's name, a function from its results to lines that sum up their quality."""


class Entry(NamedTuple):
    job: str
    case: str
    who: str
    seconds: float
    figures: dict


def _section(job, entries):
    results = pd.DataFrame(
        {"case": e.case, "who": e.who, "seconds": e.seconds, **e.figures} for e in entries
    )
    ours = results[results.who == US].set_index("case").seconds
    results.insert(3, "ratio", (results.seconds / results.case.map(ours)).where(results.who != US))
    results = results.sort_values("case", kind="stable", key=lambda cases: cases.factorize()[0])
    formats = {
        "seconds": "{:.4f}".format,
        "ratio": "{:.2f}".format,
        "first call, s": "{:.2f}".format,
    }
    shown = results.to_string(
        index=False, na_rep="", float_format="{:.7g}".format, formatters=formats
    )
    lines = [f"\n## {job}\n", shown]
    for who, ratios in results.dropna(subset="ratio").groupby("who", sort=False).ratio:
        lines.append(f"{who} / {US}: geometric mean {gmean(ratios):.2f}, least {ratios.min():.2f}")
    return lines + (TALLIES[job](results) if job in TALLIES else [])


def render(entries):
    """Every job's table. A ratio is the peer's median time over ours."""
    lines = [
        f"\n{jax.devices()[0].device_kind}, {os.cpu_count()} cores, Python "
        f"{platform.python_version()}, JAX {jax.__version__}, scikit-learn {sklearn.__version__}"
    ]
    for job in dict.fromkeys(entry.job for entry in entries):
        lines += _section(job, [entry for entry in entries if entry.job == job])
    return "\n".join(lines) + "\n"
