"""Lloyd's algorithm, for as long as each candidate deserves more steps.

It runs inside a program on tiles, or on the host on a stream. Only the sums over the rows differ.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxclust.core import loops, tiling
from jaxclust.core.arrays import namespace, ratio
from jaxclust.core.status import Status
from jaxclust.kmeans import lloyd, tuning
from jaxclust.kmeans.lloyd import Centers


class State(NamedTuple):
    """A batch of candidates.

    Attributes:
        gain: What moving the centres saved in the last step.
        is_new: Whether the inertia is still to be measured. With ``max_steps`` 0, a candidate
            is measured without a step.
        is_empty: The centres that the last step found without rows.
    """

    centers: Centers
    inertia: Float[Array, " batch"]
    gain: Float[Array, " batch"]
    has_converged: Bool[Array, " batch"]
    n_steps: Int[Array, " batch"]
    is_new: Bool[Array, " batch"]
    is_empty: Bool[Array, "batch k"]

    @property
    def status(self) -> Any:
        """How each candidate stands, as a ``Status``."""
        xp = namespace(self.inertia)
        status = xp.where(self.has_converged, Status.CONVERGED.value, Status.UNFINISHED.value)
        return xp.where(xp.isfinite(self.inertia), status, Status.NOT_FINITE.value)


class Stopping(NamedTuple):
    """When a candidate stops, and how many steps go by between two looks at its inertia."""

    tol: Any
    shift_tol: Any
    max_steps: Any
    round_steps: Any = tuning.ROUND_STEPS


class Lloyd:
    """The sums over the rows that a descent needs, from tiles."""

    def __init__(self, rows: tiling.Tiles) -> None:
        self._rows, self.block = rows, rows.backend.kmeans_block
        self.eps = np.finfo(rows.arrays.values.dtype).eps

    def sums(self, centers: Centers) -> Any:
        """As in ``lloyd.sums``."""
        return lloyd.sums(centers, self._rows)

    def measure(self, centers: Centers) -> tuple[Any, Callable[[], tuple[Any, Any]]]:
        """The inertia, and a function for the k largest weighted errors and their rows."""
        weights = self._rows.arrays.weights.reshape(-1)
        errors = lloyd.assign(centers, self._rows, len(weights))[1].T * weights[None]

        def worst() -> tuple[Array, Array]:
            largest, where = lax.top_k(errors, min(centers.used.shape[1], len(weights)))
            return largest, self._rows.untiled().values[where]

        return jnp.sum(errors, axis=-1), worst


def init(centers: Centers) -> State:
    """Candidates that have taken no step yet."""
    zeros = namespace(centers).zeros_like(centers.points[:, 0, 0])
    counts = zeros.astype(np.int32)
    return State(centers, zeros, zeros, zeros > 0, counts, zeros == 0, centers.used & False)


def unit_length(vectors: Any) -> Any:
    """Scale the last axis to length 1. A zero vector stays zero."""
    xp, largest = namespace(vectors), abs(vectors).max(axis=-1, keepdims=True)
    vectors = ratio(vectors, largest if xp is np else lax.stop_gradient(largest))
    squares = xp.sum(vectors**2, axis=-1, keepdims=True)
    return vectors / xp.sqrt(xp.where(squares == 0, 1, squares))


def on_sphere(points: Any, fallback: Any) -> Any:
    """Points at length 1, or ``fallback`` where one has no direction."""
    return tiling.choose((points != 0).any(axis=-1), unit_length(points), fallback)


def step(state: State, rows: Lloyd, stopping: Stopping, cosine: bool) -> State:
    """Move each centre of a block to the mean of its rows."""
    old = state.centers.points
    moved, counts = lloyd.to_means(state.centers, rows.sums(state.centers))
    points = on_sphere(moved.points, old) if cosine else moved.points
    # A fused multiply-add leaves a remainder even where a centre has not moved.
    change = tiling.choose(abs(points - old) <= rows.eps * abs(points), 0 * old, points - old)
    shifts = (change**2).sum(axis=-1)
    gain = (counts * shifts).sum(axis=-1)
    # Written so that NaN stops too.
    goes_on = (gain > stopping.tol * state.inertia) & (shifts.sum(axis=-1) > stopping.shift_tol)
    return state._replace(
        centers=moved._replace(points=points),
        gain=gain,
        has_converged=~goes_on,
        n_steps=state.n_steps + 1,
        is_empty=moved.used & (counts == 0),
    )


def _refill(state: State, largest: Any, points: Any, eps: Any) -> State:
    """Move empty clusters to the rows that are served worst."""
    xp = namespace(largest)
    turn = xp.clip(xp.cumsum(state.is_empty.astype(np.int32), axis=1) - 1, 0, largest.shape[1] - 1)
    largest, points = (a[xp.arange(len(turn))[:, None], turn] for a in (largest, points))
    # Rounding leaves a mean a little off its rows even where they are all alike.
    moves = state.is_empty & (largest > (64 * eps) ** 2 * (points**2).sum(axis=-1))
    return state._replace(
        centers=state.centers._replace(points=tiling.choose(moves, points, state.centers.points)),
        gain=xp.where(moves.any(axis=1), np.inf, state.gain),
        has_converged=state.has_converged & ~moves.any(axis=1),
    )


def descend(states: State, rows: Lloyd, stopping: Stopping, bar: Any, cosine: bool) -> State:
    """Advance candidates while they may yet beat ``bar`` and one another. The best converges."""
    xp = namespace(states)

    def advance(block: State) -> State:
        last_step = xp.minimum(block.n_steps + stopping.round_steps, stopping.max_steps)
        block = loops.iterate(
            block._replace(is_empty=block.is_empty & False),
            lambda state: step(state, rows, stopping, cosine),
            lambda state: ~state.has_converged & (state.n_steps < last_step),
        )
        inertia, worst = rows.measure(block.centers)
        is_empty = block.is_empty & (block.n_steps < stopping.max_steps)[:, None]
        block = block._replace(inertia=inertia, is_new=block.is_new & False, is_empty=is_empty)
        return loops.cond(is_empty.any(), lambda: _refill(block, *worst(), rows.eps), lambda: block)

    def priority(batch: State) -> tuple[Any, Any]:
        best = xp.minimum(bar, xp.min(xp.where(batch.is_new, np.inf, batch.inertia)))
        hoped = batch.inertia - tuning.HORIZON * batch.gain
        may_go_on = ~batch.has_converged & (batch.n_steps < stopping.max_steps)
        return batch.is_new | (may_go_on & (hoped <= best)), xp.where(batch.is_new, -np.inf, hoped)

    return loops.schedule(states, advance, priority, min(rows.block, len(states.gain)))
