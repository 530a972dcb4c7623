"""Running Lloyd's steps for as long as each candidate deserves them."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxclust.core import devices, tiling
from jaxclust.core.arrays import first_least, ratio
from jaxclust.core.race import race
from jaxclust.core.tiling import Rows
from jaxclust.kmeans import lloyd
from jaxclust.kmeans.lloyd import Centers

# A candidate is given up when this many steps like its last would not make it the best.
_HORIZON = 30


class Run(NamedTuple):
    """A batch of candidates.

    Attributes:
        gain: What moving the centres saved in the last step.
        is_new: Whether the inertia is still to be measured. With ``max_steps`` 0, a candidate
            is measured without a step.
    """

    centers: Centers
    inertia: Float[Array, " batch"]
    gain: Float[Array, " batch"]
    has_converged: Bool[Array, " batch"]
    n_steps: Int[Array, " batch"]
    is_new: Bool[Array, " batch"]


class Rules(NamedTuple):
    """When a candidate stops, and how many steps go by between two looks at its inertia."""

    tol: Array | float
    shift_tol: Array | float
    max_steps: Array | int
    round_steps: Array | int


def begin(centers: Centers) -> Run:
    """Candidates that have taken no step yet."""
    zeros = jnp.zeros_like(centers.points[:, 0, 0])
    return Run(centers, zeros, zeros, zeros > 0, zeros.astype(jnp.int32), zeros == 0)


def unit_length(vectors: Array) -> Array:
    """Scale the last axis to length 1. A zero vector stays zero."""
    vectors = ratio(vectors, lax.stop_gradient(jnp.max(jnp.abs(vectors), axis=-1, keepdims=True)))
    squares = jnp.sum(vectors**2, axis=-1, keepdims=True)
    return vectors / jnp.sqrt(jnp.where(squares == 0, 1, squares))


def assign(centers: Centers, rows: Rows, n_rows: int) -> tuple[Array, Array]:
    """Each row's slot and its squared distance from there, both as ``[n_rows, block]``."""

    def run(costs_of: Callable[[Array], Array]) -> tuple[Array, Array]:
        def of_tile(tile: tuple[Array, ...]) -> tuple[Array, Array]:
            labels = first_least(costs_of(tile[0]))
            return labels, lloyd.errors(centers, labels, tile[0])

        return tiling.map_rows(of_tile, rows, n_rows)

    return lloyd.with_costs(run, centers)


def _weighted_errors(centers: Centers, rows: Rows) -> Float[Array, "block rows"]:
    weights = rows.tiles[1].reshape(-1)
    return assign(centers, rows, len(weights))[1].T * weights[None]


def _refill(centers: Centers, is_empty: Array, errors: Array, rows: Rows) -> tuple[Centers, Array]:
    """Move empty clusters to the rows that are served worst, and say who had any moved."""
    k = is_empty.shape[1]
    largest, where = lax.top_k(errors, min(k, errors.shape[1]))
    turn = jnp.cumsum(is_empty.astype(jnp.int32), axis=1) - 1
    largest, where = (jnp.take_along_axis(a, turn, 1, mode="clip") for a in (largest, where))
    points = rows.untiled()[0][where]
    # Rounding leaves a mean a little off its rows even where they are all alike.
    noise = (64 * jnp.finfo(points.dtype).eps) ** 2 * jnp.sum(points**2, axis=-1)
    moves = is_empty & (largest > noise)
    return centers._replace(points=tiling.choose(moves, points, centers.points)), moves.any(axis=1)


def _advance(run: Run, rows: Rows, rules: Rules, cosine: bool) -> Run:
    """One round of steps for a block, which ends by measuring the inertia."""
    eps = jnp.finfo(run.inertia.dtype).eps
    last_step = jnp.minimum(run.n_steps + rules.round_steps, rules.max_steps)

    def is_active(current: Run) -> Array:
        return ~current.has_converged & (current.n_steps < last_step)

    def step(state: tuple[Run, Array]) -> tuple[Run, Array]:
        current = state[0]
        moved, counts = lloyd.step(current.centers, rows)
        if cosine:
            has_direction = jnp.any(moved.points != 0, axis=-1)
            points = tiling.choose(has_direction, unit_length(moved.points), current.centers.points)
            moved = moved._replace(points=points)
        change = moved.points - current.centers.points
        # A fused multiply-add leaves a remainder even where a centre has not moved.
        change = jnp.where(jnp.abs(change) <= eps * jnp.abs(moved.points), 0, change)
        shifts = jnp.sum(change**2, axis=-1)
        gain = jnp.sum(counts * shifts, axis=-1)
        # Written so that NaN stops too.
        goes_on = (gain > rules.tol * current.inertia) & (jnp.sum(shifts, -1) > rules.shift_tol)
        following = current._replace(
            centers=moved, gain=gain, has_converged=~goes_on, n_steps=current.n_steps + 1
        )
        return tiling.choose(is_active(current), (following, moved.used & (counts == 0)), state)

    state = (run, jnp.zeros_like(run.centers.used))
    run, is_empty = lax.while_loop(lambda state: jnp.any(is_active(state[0])), step, state)
    errors = _weighted_errors(run.centers, rows)
    is_empty &= (run.n_steps < rules.max_steps)[:, None]
    centers, was_refilled = lax.cond(
        jnp.any(is_empty),
        lambda: _refill(run.centers, is_empty, errors, rows),
        lambda: (run.centers, jnp.zeros_like(run.has_converged)),
    )
    return run._replace(
        centers=centers,
        inertia=jnp.sum(errors, axis=-1),
        gain=jnp.where(was_refilled, jnp.inf, run.gain),
        has_converged=run.has_converged & ~was_refilled,
        is_new=jnp.zeros_like(run.is_new),
    )


def descend(runs: Run, rows: Rows, rules: Rules, bar: Array | float, cosine: bool) -> Run:
    """Advance candidates while they may yet beat ``bar`` and one another. The best converges."""

    def review(current: Run) -> tuple[Array, Array]:
        is_new = current.is_new
        best = jnp.minimum(bar, jnp.min(jnp.where(is_new, jnp.inf, current.inertia)))
        hoped = current.inertia - _HORIZON * current.gain
        may_go_on = ~current.has_converged & (current.n_steps < rules.max_steps)
        return is_new | (may_go_on & (hoped <= best)), jnp.where(is_new, -jnp.inf, hoped)

    n_runs = len(jax.tree.leaves(runs)[0])
    block = 1 if devices.on_cpu() else min(n_runs, 16)
    return race(runs, lambda some: _advance(some, rows, rules, cosine), review, block)
