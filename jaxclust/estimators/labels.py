"""From a user's class labels to class numbers."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from sklearn.utils.validation import column_or_1d

from jaxclust.core import devices, inputs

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
    except (TypeError, ValueError):
        raise ValueError("y has missing labels, or mixes text with numbers.") from None
    floats = np.array([label for label in classes.tolist() if isinstance(label, float)])
    if not np.isfinite(floats).all():
        raise ValueError("y contains NaN or infinity. Drop the rows that have no label.")
    if not (classes == classes).all():
        raise ValueError("y has missing labels, such as NaT. Drop the rows that have no label.")
    if (floats % 1).any():
        raise ValueError(
            "Unknown label type: y is continuous, and regions separate classes. Cut it into bins."
        )
    if len(classes) > MAX_CLASSES:
        raise ValueError(f"y has {len(classes)} classes, and at most {MAX_CLASSES} are supported.")
    return classes, np.searchsorted(classes, y).astype(np.int32)


def as_list(classes: np.ndarray) -> list[Any]:
    """The labels as Python's values, but for NumPy's times, which ``tolist`` may make integers."""
    return [
        label if classes.dtype.kind in "mM" and isinstance(item, int) else item
        for label, item in zip(classes, classes.tolist(), strict=True)
    ]


def weights_of(classes: np.ndarray, class_weight: Any) -> np.ndarray:
    """Each class's entry in a dict of weights, or 1. scikit-learn's look-up fails on dates."""
    if not isinstance(class_weight, Mapping):
        raise ValueError(f"class_weight must be None, 'balanced' or a dict, not {class_weight!r}.")
    keys = [
        label if label in class_weight else item
        for label, item in zip(classes, as_list(classes), strict=True)
    ]
    missing = [key for key in keys if key not in class_weight]
    # A fold may lack a class, so only an unused entry beside an unweighted class is a mistake.
    if missing and len(keys) - len(missing) < len(class_weight):
        raise ValueError(f"The classes {missing} are not in class_weight, which names others.")
    each = [class_weight.get(key, 1) for key in keys]
    return inputs.check_weights(each, len(each), "class_weight")


def check_several(codes: np.ndarray) -> None:
    """Refuse rows that are all of one class."""
    if codes.min() == codes.max():
        raise ValueError("y has only one class, so there is nothing to separate.")
