"""Covariance models, as what the components share: volume, shape and orientation.

A covariance is ``volume * D @ diag(shape) @ D.T``, with D orthogonal and a shape of product 1
(Celeux and Govaert, 1995). In a model's name, each part in turn is the Identity, Equal for all
components, or Variable.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxclust.core.arrays import namespace
from jaxclust.data.limits import Limits

IDENTITY, EQUAL, VARIABLE = range(3)


class Model(NamedTuple):
    """``IDENTITY``, ``EQUAL`` or ``VARIABLE`` for each part. Inside a search they are traced."""

    volume: Any
    shape: Any
    orientation: Any

    @property
    def is_plain(self) -> Any:
        """Whether the covariances are the free ones, or their mean: VVV or EEE."""
        return (self.volume == self.shape) & (self.shape == self.orientation)

    @property
    def alternates(self) -> Any:
        """Whether the best volumes and the best shape depend on each other."""
        return (self.volume == VARIABLE) & (self.shape == EQUAL)

    @property
    def turns(self) -> Any:
        """Whether the M-step has to look for axes."""
        differ = (self.volume != self.shape) | (self.shape != self.orientation)
        return (self.orientation != IDENTITY) & differ


NAMES = (
    *("EII", "VII", "EEI", "VEI", "EVI", "VVI"),
    *("EEE", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV", "VVV"),
)
ALIASES = {"full": "VVV", "tied": "EEE", "diag": "VVI", "spherical": "VII"}
MODELS = {name: Model(*map("IEV".index, ALIASES.get(name, name))) for name in (*ALIASES, *NAMES)}


def look_up(names: Sequence[str], index: Any) -> Model:
    """The codes of ``names[index]``, in the array library of ``index``."""
    xp = namespace(index)
    codes = np.array([MODELS[name] for name in names], np.int32).T
    # A part that all the models share stays a constant, which lets XLA drop the other cases.
    return Model(
        *(
            xp.asarray(part)[index] if np.ptp(part) else xp.full_like(index, part[0])
            for part in codes
        )
    )


def n_parameters(model: Model, n_components: Any, n_columns: int) -> Any:
    """The number of free parameters, weights and means included."""
    sizes = (1, n_columns - 1, n_columns * (n_columns - 1) // 2)
    # A part has no copy, one, or one for each component, as its code is 0, 1 or 2.
    return (n_components * (n_columns + 1) - 1) + sum(
        size * (part % 2 + part // 2 * n_components)
        for size, part in zip(sizes, model, strict=True)
    )


def rows_needed(model: Model, n_columns: int) -> Any:
    """The rows that one covariance takes. With fewer, chance alignments look like clusters."""
    # The orientation's code is 0 along the columns, and else 1 or 2.
    return 3 + (model.orientation + 1) // 2 * (2 * n_columns - 2)


def has_too_few_rows(model: Model, limits: Limits, weights: Any) -> Any:
    """Which components of a block cannot support the parts of a covariance that are their own."""
    # Only a shape of its own lets a component lie flat on its rows.
    needed = namespace(weights).where(
        model.shape == VARIABLE, rows_needed(model, len(limits.grid)), 3
    )
    owns_a_part = (model.volume == VARIABLE) | (model.shape == VARIABLE)
    is_short = weights * limits.support < needed.astype(weights.dtype)[:, None] - 0.5
    return is_short & owns_a_part[:, None]
