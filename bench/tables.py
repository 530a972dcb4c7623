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

    @property
    def name(self):
        return self.path.stem

    def load(self):
        """The numeric columns, and the reference classes or None."""
        frame = pd.read_csv(self.path)
        labels = frame.pop("label").to_numpy() if self.has_labels else None
        return np.ascontiguousarray(frame, float), labels


def catalogue(folder):
    max_k = pd.read_csv(folder / "peers-tables.csv").groupby("set").max_k.first()
    return [
        Table(path, int(max_k.get(path.stem, 0)), "label" in pd.read_csv(path, nrows=0))
        for path in sorted((folder / "tables").glob("*.csv"))
    ]


def blobs(n_rows, n_columns, k, seed=0):
    """Float32 rows from k Gaussians of unit spread, whose means have a spread of 4."""
    rng = np.random.default_rng(seed)
    means = rng.normal(0, 4, (k, n_columns)).astype(np.float32)
    labels = rng.integers(k, size=n_rows)
    return means[labels] + rng.standard_normal((n_rows, n_columns), np.float32), labels
