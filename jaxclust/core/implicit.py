"""Derivatives for results that were found by a search, at no cost until they are asked for."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jax.scipy.sparse.linalg import gmres

T = TypeVar("T")

_KRYLOV_VECTORS = 40
_MOST_RESTARTS = 8


def with_jvp(formula: Callable[[Any, Any], T], value: T, inputs: Any, constants: Any) -> T:
    """``value``, with the derivative of ``formula(inputs, constants)`` in its inputs.

    The formula may close over no array, since it is traced only if a derivative is taken.
    """

    @jax.custom_jvp
    def identity(value: T, inputs: Any, constants: Any) -> T:
        return value

    @identity.defjvp
    def _(primals: tuple, tangents: tuple) -> tuple[T, T]:
        value, inputs, constants = primals
        return value, jax.jvp(lambda moved: formula(moved, constants), (inputs,), (tangents[1],))[1]

    return identity(value, inputs, constants)


def fixed_point(step: Callable[[T], T], zeros: T) -> T:
    """The fixed point of ``step``, which lies at ``zeros``, as a function of what it closes over.

    By the implicit function theorem its derivative solves ``(I - ∂step) v = ∂inputs``, which GMRES
    does with a fixed number of vectors. The coordinates should all be of about one size.
    """
    flat, unravel = ravel_pytree(zeros)
    tolerance = 100 * float(jnp.finfo(flat.dtype).eps) ** 0.85

    def residual(point: jax.Array) -> jax.Array:
        return point - ravel_pytree(step(unravel(point)))[0]

    def solve(linear: Callable[[jax.Array], jax.Array], target: jax.Array) -> jax.Array:
        def scaled(operator: Callable[[jax.Array], jax.Array], right: jax.Array) -> jax.Array:
            # JAX's GMRES takes a short vector for zero, whatever the tolerance.
            size = jnp.where(jnp.any(right != 0), jnp.max(jnp.abs(right)), 1)
            # Clusters that lie apart make the operator the identity, so that is the first guess.
            limits: dict[str, Any] = {"restart": _KRYLOV_VECTORS, "maxiter": _MOST_RESTARTS}
            with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
                found = gmres(
                    operator,
                    right / size,
                    right / size,
                    tol=tolerance,
                    solve_method="incremental",
                    **limits,
                )
            return size * found[0]

        return jax.lax.custom_linear_solve(linear, target, scaled, scaled)

    return unravel(jax.lax.custom_root(residual, flat, lambda _, point: point, solve))
