"""Example series."""

from typing import Any

import numpy as np

from jaxclust.core import inputs

_LOUD_RUNS = {
    "happy": [[(3, 3)], [(4, 4)], [(3, 3)]],
    "angry": [[(3, 1), (6, 1), (9, 4)], [(2, 1), (5, 1), (12, 3)], [(2, 2), (6, 1), (9, 3)]],
}


def load_support_calls() -> tuple[np.ndarray, np.ndarray]:
    """Six calls of 16 frames, which are 1 where the caller is loud, and whether they were happy.

    The loud runs are the worked example of Kadous's thesis (2002).
    """
    X, y = np.zeros((6, 16)), np.repeat(list(_LOUD_RUNS), 3)
    for call, runs in zip(
        X, (runs for calls in _LOUD_RUNS.values() for runs in calls), strict=True
    ):
        for start, duration in runs:
            call[start : start + duration] = 1
    return X, y


def make_cbf(n_per_class: int = 266, *, random_state: Any = None) -> tuple[np.ndarray, np.ndarray]:
    """Cylinder, bell and funnel (Saito, 1994): noisy series ``[series, 128]``, and their classes.

    From a frame in 16..32, and for 32..96 more, each is flat, rises or falls, to a height near 6.
    ``random_state`` is anything that ``numpy.random.default_rng`` takes.
    """
    rng, n = np.random.default_rng(random_state), 3 * inputs.check_count("n_per_class", n_per_class)
    kinds = np.arange(n) % 3
    progress = (np.arange(1, 129) - rng.integers(16, 33, (n, 1))) / rng.integers(32, 97, (n, 1))
    shapes = np.choose(kinds[:, None], [1, progress, 1 - progress]) * (abs(progress - 0.5) <= 0.5)
    X = (6 + rng.standard_normal((n, 1))) * shapes + rng.standard_normal((n, 128))
    return X, np.array(["cylinder", "bell", "funnel"])[kinds]
