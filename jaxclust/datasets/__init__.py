"""Example data."""

from importlib.resources import files

import numpy as np

from jaxclust.datasets.series import load_support_calls, make_cbf

__all__ = ["load_faithful", "load_support_calls", "make_cbf"]


def load_faithful() -> np.ndarray:
    """272 eruptions of the Old Faithful geyser: their length and the wait, both in minutes.

    From Azzalini and Bowman (1990), as distributed in R's ``datasets`` package.
    """
    with (files(__name__) / "faithful.csv").open() as text:
        return np.loadtxt(text, delimiter=",", skiprows=1)
