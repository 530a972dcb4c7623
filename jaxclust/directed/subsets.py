"""Searches whose candidates do not depend on one another: random and exhaustive."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Int

from jaxclust.core import tiling
from jaxclust.directed import counting
from jaxclust.directed.problem import Labelled, RegionsConfig

MAX_SUBSETS = 10**7
_SIZES_AT_ONCE = 2**10

Proposal = Callable[[Array, Array, Array], Array]
"""Maps a block's number, its candidates' ranks within their size, and their sizes, to rows."""


def _best(
    propose: Proposal,
    totals: Int[Array, " sizes"],
    table: Labelled,
    lanes: counting.Lanes,
    config: RegionsConfig,
    n_best: int = 1,
) -> Int[Array, "best k"]:
    """Score ``totals`` candidates of each size, smallest first, and keep the best."""
    k, ends = config.max_regions, jnp.cumsum(totals)
    block = counting.block_size(MAX_SUBSETS, k, table.backend)
    widths = sorted({max(-(-k * quarters // 4), config.min_regions) for quarters in range(1, 5)})

    def count(width: int, candidates: Array) -> Array:
        some = candidates[:, :width]
        tables = counting.count(table.values[some], some >= 0, lanes.rows, config.n_classes)
        return jnp.pad(tables, [(0, 0), (0, k - width), (0, 0)])

    def score(narrowest: Array, candidates: Array) -> Array:
        tables = lax.switch(narrowest, [functools.partial(count, w) for w in widths], candidates)
        return config.costs(table.rescaled(tables.T))

    def try_block(number: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
        index = number * block + jnp.arange(block, dtype=jnp.int32)
        group = jnp.sum(index[None] >= ends[:-1, None], axis=0, dtype=jnp.int32)
        sizes = config.min_regions + group
        candidates = propose(number, index - (ends - totals)[group], sizes)
        candidates = jnp.where(jnp.arange(k)[None] < sizes[:, None], candidates, -1)
        # A block's candidates are of about one size, so few slots are paid for in vain.
        narrowest = jnp.sum(sizes[-1] > jnp.array(widths))
        costs = tiling.map_blocks(functools.partial(score, narrowest), candidates, block)
        is_real = (index < ends[-1]) & jnp.all(
            (candidates < 0) | (table.classes[candidates] >= 0), 1
        )
        costs = jnp.where(is_real, costs, jnp.inf)
        # Of equal costs, the earlier stays.
        negated, winners = lax.top_k(-jnp.concatenate([best[0], costs]), n_best)
        return -negated, jnp.concatenate([best[1], candidates])[winners]

    nothing = (jnp.full(n_best, jnp.inf, table.values.dtype), jnp.full((n_best, k), -1, jnp.int32))
    return lax.fori_loop(jnp.int32(0), -(-ends[-1] // block), try_block, nothing)[1]


def _lanes(table: Labelled, config: RegionsConfig) -> counting.Lanes:
    return table.lanes(counting.block_size(MAX_SUBSETS, config.max_regions, table.backend), config)


def _whole_numbers(key: Array, limits: Array) -> Array:
    """One number below each limit. A float32 has too few values to reach every row evenly."""
    return (jax.random.bits(key, limits.shape, "u4") % jnp.maximum(limits, 1).astype("u4")).astype(
        "i4"
    )


def random(
    key: Array, table: Labelled, n_trials: Array, config: RegionsConfig, n_best: int = 1
) -> Int[Array, "best k"]:
    """The best of independent trials, each a uniform size and then that many distinct rows."""
    lanes, k = _lanes(table, config), config.max_regions
    size_key, row_key = jax.random.split(key)
    n_sizes = jnp.minimum(k, lanes.n_present) - config.min_regions + 1
    groups = jnp.arange(k - config.min_regions + 1, dtype=jnp.int32)

    def tally(number: Array, totals: Array) -> Array:
        drawn = _whole_numbers(
            jax.random.fold_in(size_key, number), jnp.full(_SIZES_AT_ONCE, n_sizes)
        )
        drawn = jnp.where(
            jnp.arange(_SIZES_AT_ONCE) < n_trials - number * _SIZES_AT_ONCE, drawn, -1
        )
        return totals + jnp.sum(drawn[None] == groups[:, None], axis=1, dtype=jnp.int32)

    def propose(number: Array, _: Array, sizes: Array) -> Array:
        # Floyd's algorithm: a row that is drawn twice gives way to the newly admitted one.
        slots = jnp.arange(k, dtype=jnp.int32)[:, None]
        newest = lanes.n_present - sizes[None] + slots

        def settle(slot: Array, drawn: Array) -> Array:
            is_repeat = jnp.any((drawn == drawn[slot][None]) & (slots < slot), axis=0)
            return jnp.where((slots == slot) & is_repeat[None], newest, drawn)

        drawn = _whole_numbers(jax.random.fold_in(row_key, number), newest + 1)
        return lanes.order[lax.fori_loop(jnp.int32(1), jnp.int32(k), settle, drawn).T]

    totals = lax.fori_loop(0, -(-n_trials // _SIZES_AT_ONCE), tally, jnp.zeros_like(groups))
    return _best(propose, totals, table, lanes, config, n_best)


def check_exhaustive(n_rows: int, least: int, most: int) -> list[int]:
    """The number of subsets of each size, if all of them can be tried."""
    totals = [math.comb(n_rows, size) for size in range(least, most + 1)]
    if sum(totals) > MAX_SUBSETS:
        raise ValueError(
            f"An exhaustive search tries at most {MAX_SUBSETS:,} subsets, and {n_rows} rows have "
            f"about 1e{math.log10(sum(totals)):.0f} of {least} to {most} rows. "
            "Lower max_regions, or use the genetic search."
        )
    return totals


def exhaustive(table: Labelled, config: RegionsConfig) -> Int[Array, "1 k"]:
    """The best of all subsets, each with its rows in the table's order."""
    n_rows, k = len(table.values), config.max_regions
    totals = check_exhaustive(n_rows, config.min_regions, k)
    binomials = np.ones((k + 1, n_rows), np.int64)
    for size in range(1, k + 1):
        binomials[size] = np.minimum(np.cumsum(binomials[size - 1]) - binomials[size - 1], 2**30)

    def propose(_: Array, ranks: Array, sizes: Array) -> Array:
        # In the combinatorial number system, a rank is the sum of comb(row, place) over its rows.
        def digit(rest: Array, place: tuple[Array, Array]) -> tuple[Array, Array]:
            slot, values = place
            row = jnp.searchsorted(values, rest, "right") - 1
            return jnp.where(slot < sizes, rest - values[row], rest), row

        places = (jnp.arange(k, dtype=jnp.int32), jnp.asarray(binomials[1:], jnp.int32))
        return lax.scan(digit, ranks, places, reverse=True)[1].T

    return _best(propose, jnp.array(totals, jnp.int32), table, _lanes(table, config), config)
