"""The kinds of component. A new one is a subclass of ``Family``, listed in ``FAMILIES``."""

from collections.abc import Sequence
from typing import Any

from jaxclust.core import inputs
from jaxclust.mixture.covariance import models
from jaxclust.mixture.families.base import Family
from jaxclust.mixture.families.dense import DenseGaussian
from jaxclust.mixture.families.diagonal import DiagonalGaussian
from jaxclust.mixture.families.tied import TiedGaussian
from jaxclust.mixture.parameters import Mixture

FAMILIES: list[type[Family]] = [DiagonalGaussian, TiedGaussian, DenseGaussian]
"""The first that has all the models of a fit is used, so the special ones come first."""


def of(*names: Any) -> Family:
    """The family that fits these values of ``covariance_type``."""
    if all(isinstance(name, str) for name in names):
        for kind in FAMILIES:
            if all(name in kind.NAMES for name in names):
                return kind(names)
    known = dict.fromkeys(name for kind in FAMILIES[::-1] for name in kind.NAMES)
    for name in names:
        inputs.check_choice("covariance_type", name, known)
    raise ValueError(f"One search cannot hold all of {', '.join(names)}.")


def to_search(names: str | Sequence[str], n_columns: int) -> Family:
    """The family for "auto", one name or a list of names, with each model once."""
    if isinstance(names, str) and names == "auto":
        # One column has neither shape nor orientation.
        names = models.NAMES if n_columns > 1 else models.NAMES[:2]
    listed = of(*(inputs.as_tuple(names) or [names])).names
    return of(*{models.ALIASES.get(name, name): name for name in listed}.values()).general


def storing(mixture: Mixture) -> Family:
    """The Gaussian family that stores its parameters as this mixture does."""
    return of("diag" if mixture.is_diagonal else "full")
