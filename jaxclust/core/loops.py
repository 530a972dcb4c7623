"""The loops that drive an iterative method, inside a program or from the host.

A state of JAX arrays makes a loop of the program that is being traced. A state of NumPy arrays is
stepped by Python, so that each step can read its rows from a stream. The method is the same.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxclust.core.arrays import namespace
from jaxclust.core.tiling import choose, map_blocks, put, take

T = TypeVar("T")

UNLIMITED = 2**31 - 1


def cond(condition: Any, if_true: Callable[[], T], if_false: Callable[[], T]) -> T:
    """``lax.cond``, or Python's ``if`` on the host."""
    if namespace(condition) is np:
        return if_true() if condition else if_false()
    return lax.cond(condition, if_true, if_false)


def iterate(block: T, step: Callable[[T], T], is_active: Callable[[T], Any]) -> T:
    """Step a block of candidates until none is active. One that is not stays as it is."""

    def step_active(current: T) -> T:
        return choose(is_active(current), step(current), current)

    if namespace(block) is jnp:
        return lax.while_loop(lambda current: is_active(current).any(), step_active, block)
    while is_active(block).any():
        block = step_active(block)
    return block


def schedule(
    candidates: T,
    advance: Callable[[T], T],
    priority: Callable[[T], tuple[Any, Any]],
    block: int,
    max_rounds: Array | int = UNLIMITED,
) -> T:
    """Advance one block of the most promising candidates at a time, until none needs work.

    Args:
        candidates: A pytree with candidates on its leading axis.
        advance: Does one round of work on a block, whose most promising candidate comes first.
        priority: Given all candidates, returns which need more work, and a cost that orders them,
            lowest first. In a program, spare places in a block go to the cheapest of the others.
        block: Candidates in a round.
        max_rounds: Stop after this many rounds, whatever is left.
    """
    if namespace(candidates) is np:
        for _ in range(max_rounds):
            wanted, cost = priority(candidates)
            if not len(chosen := np.lexsort((cost, ~wanted))[: min(block, wanted.sum())]):
                break
            candidates = put(candidates, chosen, advance(take(candidates, chosen)))
        return candidates

    def unfinished(state: tuple[T, Array, Array]) -> Array:
        return state[1] & (state[2] < max_rounds)

    def one_round(state: tuple[T, Array, Array]) -> tuple[T, Array, Array]:
        current, _, n_rounds = state
        wanted, cost = priority(current)

        def advance_best() -> T:
            chosen = jnp.lexsort((cost, ~wanted))[:block]
            return put(current, chosen, map_blocks(advance, take(current, chosen), block))

        go_on = jnp.any(wanted)
        return lax.cond(go_on, advance_best, lambda: current), go_on, n_rounds + 1

    return lax.while_loop(unfinished, one_round, (candidates, jnp.array(True), jnp.int32(0)))[0]
