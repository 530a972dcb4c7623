"""Covariance models, as what the components share: volume, shape and orientation.

A covariance is ``volume * D @ diag(shape) @ D.T``, with D orthogonal and a shape of product 1
(Celeux and Govaert, 1995). In a model's name, each part in turn is the Identity, Equal for all
components, or Variable.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxclust.core import inputs, memory

IDENTITY, EQUAL, VARIABLE = range(3)
# A fit holds about a dozen float32 copies of each candidate's covariances.
_BYTES_PER_NUMBER = 48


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


def check_name(name: Any) -> str:
    """Return ``name`` if it names a model."""
    return inputs.check_choice("covariance_type", name, MODELS)


def check_names(names: str | Sequence[str], n_columns: int) -> tuple[str, ...]:
    """The distinct models that "auto", one name or a list of names stands for."""
    if isinstance(names, str) and names == "auto":
        # One column has neither shape nor orientation.
        return NAMES if n_columns > 1 else NAMES[:2]
    listed = inputs.as_tuple(names) or [names]
    return tuple({MODELS[name]: name for name in map(check_name, listed)}.values())


def axis_aligned(names: Sequence[str]) -> bool:
    """Whether variances alone describe all of these models."""
    return all(MODELS[name].orientation == IDENTITY for name in names)


def are_round(names: Sequence[str]) -> bool:
    """Whether all of these models are spheres, for which the columns keep one scale."""
    return all(MODELS[name].shape == IDENTITY for name in names)


def any_turns(names: Sequence[str]) -> bool:
    """Whether any of these models has to look for axes."""
    return any(MODELS[name].turns for name in names)


def is_tied(name: str) -> bool:
    """Whether all components have one and the same full covariance."""
    return MODELS[name] == MODELS["tied"]


def check_memory(names: Sequence[str], n_candidates: int, k: int, n_columns: int) -> None:
    """Refuse a batch of mixtures that cannot fit."""
    numbers = n_candidates * k * n_columns * (1 if axis_aligned(names) else n_columns)
    remedy = "fewer columns" if axis_aligned(names) else "covariance_type='diag', fewer columns"
    memory.check(
        _BYTES_PER_NUMBER * numbers,
        f"{n_candidates} candidates of {k} components on {n_columns:,} columns",
        f"Use {remedy}, fewer components or fewer candidates.",
    )


def look_up(names: Sequence[str], index: Any) -> Model:
    """The codes of ``names[index]``, in the array library of ``index``."""
    xp = index.__array_namespace__()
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
