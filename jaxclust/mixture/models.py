"""Covariance models, as what the components share: volume, shape and orientation.

The decomposition and its three-letter codes are those of Celeux and Govaert (1995).
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxclust.core.tiling import choose
from jaxclust.mixture.parameters import Mixture, from_variances, weigh

IDENTITY, EQUAL, VARIABLE = range(3)


class Model(NamedTuple):
    """``IDENTITY``, ``EQUAL`` or ``VARIABLE`` for each part. Inside a search they are traced."""

    volume: Any
    shape: Any
    orientation: Any


MODELS = {
    "full": Model(VARIABLE, VARIABLE, VARIABLE),
    "tied": Model(EQUAL, EQUAL, EQUAL),
    "diag": Model(VARIABLE, VARIABLE, IDENTITY),
    "spherical": Model(VARIABLE, IDENTITY, IDENTITY),
}


def check_name(name: Any) -> str:
    """Return ``name`` if it names a model."""
    if not isinstance(name, str) or name not in MODELS:
        raise ValueError(f"covariance_type must be one of {', '.join(MODELS)}, not {name!r}.")
    return name


def check_names(names: str | Sequence[str]) -> tuple[str, ...]:
    """The models that "auto", one name or a list of names stands for."""
    if isinstance(names, str) and names == "auto":
        return tuple(MODELS)
    listed = names if isinstance(names, list | tuple) and names else [names]
    return tuple(dict.fromkeys(check_name(name) for name in listed))


def axis_aligned(names: Sequence[str]) -> bool:
    """Whether variances alone describe all of these models."""
    return all(MODELS[name].orientation == IDENTITY for name in names)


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


def pooled(moments: Mixture) -> Array:
    """The weighted mean of a block's covariances, repeated for each component."""
    mean = jnp.sum(weigh(moments.weights, moments.covariances), axis=1, keepdims=True)
    return jnp.broadcast_to(mean, moments.covariances.shape)


def constrain(moments: Mixture, model: Model, units: Array) -> Mixture:
    """The most likely covariances that each model of a block allows, given the free ones.

    ``units`` is each column's unit in the user's data, where a sphere has to be round.
    """
    squared_units = units[None, None] ** 2
    variances = moments.variances
    round_ones = jnp.mean(variances * squared_units, axis=-1, keepdims=True) / squared_units
    variances = choose(model.shape == IDENTITY, round_ones, variances)
    aligned = from_variances(variances, moments.is_diagonal)
    covariances = choose(model.orientation == IDENTITY, aligned, moments.covariances)
    free = moments._replace(covariances=covariances)
    return moments._replace(covariances=choose(model.volume == EQUAL, pooled(free), covariances))
