"""From a user's class labels to class numbers."""

from typing import Any

import jax
import numpy as np
from sklearn.utils.validation import column_or_1d

from jaxclust.core import devices

MAX_CLASSES = 10_000


def encode(y: Any, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The distinct labels in order, and each row's position among them."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    y = column_or_1d(devices.to_host(y) if isinstance(y, jax.Array) else y, warn=True)
    if len(y) != n_rows:
        raise ValueError(f"X has {n_rows} rows, but y has {len(y)} labels: inconsistent lengths.")
    try:
        classes = np.unique(y)
    except TypeError:
        raise ValueError("y has missing labels, or mixes text with numbers.") from None
    floats = np.array([label for label in classes.tolist() if isinstance(label, float)])
    if not np.isfinite(floats).all():
        raise ValueError("y contains NaN or infinity. Drop the rows that have no label.")
    if (floats % 1).any():
        raise ValueError(
            "Unknown label type: y is continuous, and regions separate classes. Cut it into bins."
        )
    if len(classes) > MAX_CLASSES:
        raise ValueError(f"y has {len(classes)} classes, and at most {MAX_CLASSES} are supported.")
    return classes, np.searchsorted(classes, y).astype(np.int32)


def check_several(codes: np.ndarray) -> None:
    """Refuse rows that are all of one class."""
    if codes.min() == codes.max():
        raise ValueError("y has only one class, so there is nothing to separate.")
