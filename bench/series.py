"""The public series, read by aeon."""

import numpy as np
from aeon.datasets import load_from_ts_file, load_from_tsv_file

OTHERS = ("BasicMotions", "ERing", "PickupGestureWiimoteZ")
"""The sets that are multivariate or of unequal length."""


def names(folder):
    return sorted(path.name for path in (folder / "series").iterdir() if path.is_dir())


def load(folder, name, split):
    """``split`` is "TRAIN" or "TEST"."""
    (path,) = (folder / "series" / name).glob(f"*_{split}.ts*")
    X, y = (load_from_tsv_file if path.suffix == ".tsv" else load_from_ts_file)(str(path))
    return X, np.asarray(y)
