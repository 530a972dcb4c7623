"""Between scikit-learn's shapes for a mixture's parameters and the package's own."""

import math
from typing import Any

import numpy as np

from jaxclust.core import memory
from jaxclust.mixture import families


def _public_shape(name: str, k: int, d: int) -> tuple[int, ...]:
    return {"tied": (d, d), "diag": (k, d), "spherical": (k,)}.get(name, (k, d, d))


def check_memory(name: str, k: int, d: int) -> None:
    """Refuse a model whose covariances and precisions the host could not hold."""
    work, remedy = f"{k} {name} covariances on {d:,} columns", "Use covariance_type='diag'."
    memory.check(48 * math.prod(_public_shape(name, k, d)), work, remedy)


def to_public(covariances: np.ndarray, name: str) -> np.ndarray:
    """From ``[k, d]`` or ``[k, d, d]`` to the shape that scikit-learn has for the name."""
    if name in ("tied", "diag", "spherical"):
        return {"tied": covariances[0], "diag": covariances, "spherical": covariances[:, 0]}[name]
    is_diagonal = covariances.ndim == 2
    return covariances[..., None] * np.eye(covariances.shape[1]) if is_diagonal else covariances


def from_public(covariances: np.ndarray, name: str, k: int, d: int) -> np.ndarray:
    """To variances ``[k, d]`` if the model is axis-aligned, and else to ``[k, d, d]``."""
    if families.of(name).has_correlations:
        return np.broadcast_to(covariances, (k, d, d))
    if covariances.ndim == 3:
        return np.diagonal(covariances, axis1=1, axis2=2)
    return np.broadcast_to(covariances.reshape(k, -1), (k, d))


def check_array(title: str, value: Any, shape: tuple[int, ...]) -> np.ndarray:
    """A float64 copy, if it is finite and has the shape."""
    array = np.array(value, np.float64)
    if array.shape != shape:
        raise ValueError(f"{title} must have the shape {shape}, not {array.shape}.")
    if not np.isfinite(array).all():
        raise ValueError(f"{title} contains NaN or infinity.")
    return array


def check_weights(title: str, value: Any, k: int) -> np.ndarray:
    """Mixing weights that sum to 1."""
    weights = check_array(title, value, (k,))
    if (weights < 0).any() or abs(weights.sum() - 1) > 1e-5:
        raise ValueError(f"{title} must not be negative, and must sum to 1, not {weights.sum()}.")
    return weights


def _is_positive_definite(matrices: np.ndarray) -> bool:
    try:
        np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        return False
    return True


def check_spreads(title: str, value: Any, name: str, k: int, d: int) -> np.ndarray:
    """Covariances or precisions in the public shape, checked and returned in the package's."""
    given = check_array(title, value, _public_shape(name, k, d))
    spreads = from_public(given, name, k, d)
    variances = spreads if spreads.ndim == 2 else np.diagonal(spreads, axis1=1, axis2=2)
    is_sound = bool((variances > 0).all())
    if is_sound and spreads.ndim == 3:
        correlations = spreads / np.sqrt(variances[:, None] * variances[..., None])
        is_symmetric = np.allclose(correlations, correlations.mT, atol=1e-5)
        is_sound = is_symmetric and _is_positive_definite(correlations)
    if not is_sound:
        raise ValueError(f"{title} must be symmetric and positive definite.")
    if given.ndim > spreads.ndim and np.count_nonzero(given) > spreads.size:
        raise ValueError(f"{title} must be diagonal for the model {name}.")
    return spreads


def invert(spreads: np.ndarray) -> np.ndarray:
    """Precisions from covariances, or the reverse."""
    return 1 / spreads if spreads.ndim == 2 else np.linalg.inv(spreads)


def precision_roots(covariances: np.ndarray) -> np.ndarray:
    """Upper-triangular U with ``U @ U.T`` the precision, or the square roots of precisions."""
    if covariances.ndim == 2:
        return covariances**-0.5
    scale = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2))[..., None]
    correlations, identity = covariances / (scale * scale.mT), np.eye(covariances.shape[1])
    if not _is_positive_definite(correlations):
        # Float32's rounding can leave a flat component's matrix just short of it.
        least = np.linalg.eigvalsh(correlations)[:, :1, None]
        correlations += np.where(least < 1e-12, 1e-7 - least, 0) * identity
    return np.triu(np.linalg.inv(np.linalg.cholesky(correlations)).mT) / scale
