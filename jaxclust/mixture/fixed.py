"""Parameters that the user gives: fixed in the first step as a start, or for good."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxclust.core.arrays import ratio
from jaxclust.core.tiling import choose
from jaxclust.mixture.covariance.models import EQUAL, MODELS
from jaxclust.mixture.families.base import Family, MStepResult
from jaxclust.mixture.matrices import DENSE
from jaxclust.mixture.parameters import Components, Mixture, Statistics

NO_START = Mixture._make([None] * 3)


def check_start(init: Any, k: int, X: Array, family: Family) -> Mixture:
    """A start of JAX arrays, stored as the family stores them. Any part may be None."""
    d = X.shape[1]
    parts = [None if part is None else jnp.asarray(part, X.dtype) for part in init or NO_START]
    allowed: tuple[list[tuple[int, ...]], ...] = ([(k,)], [(k, d)], [(k, d), (k, d, d)])
    for field, part, shapes in zip(Mixture._fields, parts, allowed, strict=True):
        if part is not None and part.shape not in shapes:
            raise ValueError(f"init.{field} must have shape {shapes[-1]}, not {part.shape}.")
    if (given := parts[2]) is not None and family.has_correlations != (given.ndim == 3):
        parts[2] = DENSE.from_diagonal(given) if family.has_correlations else DENSE.diagonal(given)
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
    if EQUAL in MODELS.get(name, ()) and 0 < flags["covariances"].sum() < k:
        raise ValueError(f"{name} covariances share parts, so fix all of them or none.")
    return Mixture._make(flags.values())


def by_step(given: Mixture, flags: Mixture | None, k: int) -> Mixture | None:
    """``MStepConfig.fixed``: all the given parts in the first step, and the flagged ones later."""
    if all(part is None for part in given):
        return None
    pairs: Any = zip(given, flags or np.zeros((3, k), bool), strict=True)
    return Mixture._make(np.stack([np.full(k, part is not None), flag]) for part, flag in pairs)


def m_step(
    free: Callable[[Statistics], MStepResult], found: Statistics, last: Components, flags: Mixture
) -> MStepResult:
    """An M-step in which the parts that are flagged, ``[block, k]`` each, stay as in ``last``."""
    means = choose(flags.means, last.mixture.means, found.means)
    offsets = found.means - means
    covariances = found.covariances + found.storage.outer(offsets, offsets)
    components, axes, n_pooled = free(Statistics(found.weights, means, covariances))
    kept = jnp.where(flags.weights, last.mixture.weights, 0)
    others = jnp.where(flags.weights, 0, found.weights)
    rest = ratio(jnp.maximum(1 - kept.sum(1, keepdims=True), 0), others.sum(1, keepdims=True))
    covariances, factors = choose(
        flags.covariances,
        (last.mixture.covariances, last.precision_cholesky),
        (components.mixture.covariances, components.precision_cholesky),
    )
    mixture = Mixture(kept + others * rest, means, covariances)
    n_pooled = jnp.where(jnp.all(flags.covariances, axis=1), 0, n_pooled)
    return MStepResult(Components(mixture, factors), axes, n_pooled)
