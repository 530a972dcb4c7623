"""Spending rounds of work on the candidates that still deserve them."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxclust.core.tiling import map_blocks, take

T = TypeVar("T")

UNLIMITED = 2**31 - 1


def race(
    candidates: T,
    advance: Callable[[T], T],
    review: Callable[[T], tuple[Array, Array]],
    block: int,
    max_rounds: Array | int = UNLIMITED,
) -> T:
    """Advance one block of the most deserving candidates at a time, until none is left.

    Args:
        candidates: A pytree with candidates on its leading axis.
        advance: Does one round of work on a block, whose most deserving candidate comes first.
        review: Given all candidates, returns which need more work, and a cost that orders them,
            lowest first. Spare places in a block go to the cheapest of the others.
        block: Candidates in a round.
        max_rounds: Stop after this many rounds, whatever is left.
    """

    def unfinished(state: tuple[T, Array, Array]) -> Array:
        return state[1] & (state[2] < max_rounds)

    def one_round(state: tuple[T, Array, Array]) -> tuple[T, Array, Array]:
        current, _, n_rounds = state
        wanted, cost = review(current)

        def advance_best() -> T:
            chosen = jnp.lexsort((cost, ~wanted))[:block]
            return jax.tree.map(
                lambda whole, part: whole.at[chosen].set(part, unique_indices=True),
                current,
                map_blocks(advance, take(current, chosen), block),
            )

        go_on = jnp.any(wanted)
        return lax.cond(go_on, advance_best, lambda: current), go_on, n_rounds + 1

    return lax.while_loop(unfinished, one_round, (candidates, jnp.array(True), jnp.int32(0)))[0]
