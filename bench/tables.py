"""The public tables in the folder that ``--data`` names, and generated ones."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

HEAVY_TIES = ("geyser", "uci_ecoli", "uci_glass")


class Table(NamedTuple):
    """A CSV file. ``max_k`` is the range of k that peers search, or 0 if they leave it out."""

    path: Path
    max_k: int
    has_labels: bool
    has_all_models: bool

    @property
    def name(self):
        return self.path.stem

    def load(self):
        """The numeric columns, and the reference classes or None."""
        frame = pd.read_csv(self.path)
        labels = frame.pop("label").to_numpy() if self.has_labels else None
        return np.ascontiguousarray(frame, float), labels


def catalogue(folder):
    peers = pd.read_csv(folder / "peers-tables.csv")
    max_k, all_models = (
        peers.groupby("set").max_k.first(),
        set(peers.set[peers.peer == "mclust_all"]),
    )
    return [
        Table(
            path,
            int(max_k.get(path.stem, 0)),
            "label" in pd.read_csv(path, nrows=0),
            path.stem in all_models,
        )
        for path in sorted((folder / "tables").glob("*.csv"))
    ]


def blobs(n_rows, n_columns, k, seed=0):
    """Float32 rows from k Gaussians of unit spread, whose means have a spread of 4."""
    rng = np.random.default_rng(seed)
    means = rng.normal(0, 4, (k, n_columns)).astype(np.float32)
    labels = rng.integers(k, size=n_rows)
    return means[labels] + rng.standard_normal((n_rows, n_columns), np.float32), labels


def separated(k, separation, seed, n_columns=2):
    """k Gaussians of 50 to 110 rows each, with standard deviations of 0.4 to 1 along random axes.

    The means are ``separation`` or more apart, and each is at most 1.5 times that from another.
    """
    rng = np.random.default_rng(seed)
    means = [np.zeros(n_columns)]
    while len(means) < k:
        heading = rng.normal(size=n_columns)
        step = heading / np.linalg.norm(heading) * separation * rng.uniform(1, 1.5)
        mean = means[rng.integers(len(means))] + step
        if np.linalg.norm(np.array(means) - mean, axis=1).min() >= separation:
            means.append(mean)
    axes = np.linalg.qr(rng.normal(size=(k, n_columns, n_columns)))[0]
    roots = axes * rng.uniform(0.4, 1, (k, 1, n_columns))
    labels = np.repeat(np.arange(k), rng.integers(50, 111, k))
    noise = np.einsum("nij,nj->ni", roots[labels], rng.normal(size=(len(labels), n_columns)))
    return np.array(means)[labels] + noise, labels
