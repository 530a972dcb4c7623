"""From a series' events to a few numbers for each region."""

import functools

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from jaxclust.core import distances, tiling
from jaxclust.core.arrays import first_least, larger, smaller
from jaxclust.directed import regions as directed_regions
from jaxclust.directed.regions import Regions
from jaxclust.series.events import Events

FEATURES = ("presence", "membership", "count", "coverage", "closeness")


def attribute(events: Events, regions: Regions) -> dict[str, Float[Array, "series best k"]]:
    """Each feature of each region, for each series. Without events, they are all 0.

    "presence" is 1 if the region holds an event, "count" is how many it holds, and "coverage" how
    many frames they span. "membership" is the largest ``log2(d2 / d1)`` among them, capped at 10.
    "closeness" is ``exp(-d)`` of the event that is nearest to the centroid, wherever it lies.
    """
    dtype, k = events.parameters.dtype, regions.used.shape[1]
    # An absent event is infinitely far from everything.
    columns = jnp.where(events.present[..., None], events.parameters, jnp.inf).transpose(1, 2, 0)
    spans = jnp.where(events.present, events.spans[..., 1] - events.spans[..., 0] + 1, 0).T
    points = jnp.where(regions.used[..., None], regions.centroids, -jnp.inf).T[..., None]
    factors = jnp.maximum(1 / regions.scale, jnp.finfo(dtype).tiny)
    slots = jnp.arange(k, dtype=jnp.int32)[:, None, None]

    def add_event(place: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        counts, frames, ratios, least = state
        x, span = (
            lax.dynamic_index_in_dim(a, place, 0, False, allow_negative_indices=False)
            for a in (columns, spans)
        )
        each = [distances.squared(points[:, j], x[:, None], factors) for j in range(k)]
        is_own = (first_least(each)[None] == slots) & (span > 0)[None, None]
        nearest, second = functools.reduce(_two_least, each[1:], (each[0], each[0] + jnp.inf))
        return (
            counts + is_own.astype(jnp.int32),
            frames + jnp.where(is_own, span[None, None], 0),
            larger(jnp.where(is_own, (second / nearest)[None], 1), ratios),
            smaller(distances.squared(points, x[:, None, None], factors), least),
        )

    zeros = jnp.zeros((*regions.used.T.shape, spans.shape[1]), jnp.int32)
    first = (zeros, zeros, jnp.ones_like(zeros, dtype), jnp.full_like(zeros, jnp.inf, dtype))
    n_places = tiling.n_used(jnp.max(spans, axis=1))
    counts, frames, ratios, least = lax.fori_loop(0, n_places, add_event, first)
    membership = directed_regions.membership(jnp.ones_like(ratios), ratios)
    found = (jnp.sign(counts), membership, counts, frames, jnp.exp(-jnp.sqrt(least)))
    return {
        name: jnp.where(regions.used[None], feature.T.astype(dtype), 0)
        for name, feature in zip(FEATURES, found, strict=True)
    }


def _two_least(two: tuple[Array, Array], new: Array) -> tuple[Array, Array]:
    return smaller(new, two[0]), smaller(larger(new, two[0]), two[1])
