"""Parameters that the user gives: held for the first step as a start, or for good."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxclust.core.frame import Table
from jaxclust.core.tiling import take
from jaxclust.mixture import maximisation, models
from jaxclust.mixture.maximisation import Maximise
from jaxclust.mixture.models import EQUAL
from jaxclust.mixture.parameters import Mixture, from_variances, to_table


def check_start(init: Any, k: int, X: Array, name: str) -> Mixture:
    """A start of JAX arrays, stored as the model stores them. Any part may be None."""
    d, is_diagonal = X.shape[1], models.axis_aligned([name])
    parts = [None if part is None else jnp.asarray(part, X.dtype) for part in init or [None] * 3]
    allowed: tuple[list[tuple[int, ...]], ...] = ([(k,)], [(k, d)], [(k, d), (k, d, d)])
    for field, part, shapes in zip(Mixture._fields, parts, allowed, strict=True):
        if part is not None and part.shape not in shapes:
            raise ValueError(f"init.{field} must have shape {shapes[-1]}, not {part.shape}.")
    if (covariances := parts[2]) is not None and is_diagonal != (covariances.ndim == 2):
        parts[2] = (
            jnp.diagonal(covariances, 0, 1, 2)
            if is_diagonal
            else from_variances(covariances, False)
        )
    return Mixture._make(parts)


def check_fixed(fixed: Any, given: Mixture, k: int, name: str) -> Mixture | None:
    """A flag for each part and component, or None if nothing is fixed."""
    if isinstance(fixed, Iterable) and not isinstance(fixed, Mapping):
        fixed = dict.fromkeys([fixed] if isinstance(fixed, str) else fixed, True)
    if not fixed:
        return None
    flags = {field: np.zeros(k, bool) for field in Mixture._fields}
    for field, chosen in fixed.items():
        if field not in flags:
            raise ValueError(f"fixed may name {', '.join(flags)}, not {field!r}.")
        if getattr(given, field) is None:
            raise ValueError(f"The {field} are to be fixed, but no start gives their values.")
        if np.asarray(chosen).dtype != bool or np.shape(chosen) not in ((), (k,)):
            raise ValueError(f"fixed[{field!r}] must be True, or True or False for each component.")
        flags[field][:] = chosen
    if EQUAL in models.MODELS[name] and 0 < flags["covariances"].sum() < k:
        raise ValueError(f"{name} covariances share parts, so fix all of them or none.")
    return Mixture._make(flags.values())


def apply(
    given: Mixture,
    flags: Mixture | None,
    table: Table,
    seed: Callable[[Array | None], Mixture],
    maximise: Maximise,
) -> tuple[Mixture, Callable[[Array], Maximise]]:
    """The moments to start from, and the M-step for a block, given which are at their first.

    ``seed`` makes a batch of moments, about standardised means if there are any.
    """
    if all(part is None for part in given):
        return seed(None), lambda _: maximise
    start = to_table(take(given, None), table)
    moments = seed(start.means) if any(part is None for part in given) else start
    # Stand-ins for the parts that were not given are never held.
    pairs = zip(start, moments, strict=True)
    factored = maximisation.prepare(Mixture(*(b[:1] if a is None else a for a, b in pairs)))

    def holding(is_first: Array) -> Maximise:
        k = moments.weights.shape[1]
        always = flags or [jnp.zeros(k, bool)] * 3
        held = (
            flag[None] | (is_first[:, None] & (part is not None))
            for flag, part in zip(always, given, strict=True)
        )
        return functools.partial(maximisation.holding, maximise, factored, Mixture(*held))

    return moments, holding
