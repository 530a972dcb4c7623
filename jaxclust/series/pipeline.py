"""A block of series through every group: to a sample of events, or to features."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from jaxclust.core import tiling
from jaxclust.core.arrays import ratio
from jaxclust.core.backend import Backend
from jaxclust.core.programs import compiled
from jaxclust.directed.regions import Regions
from jaxclust.series import attribution, views
from jaxclust.series.events import TIME_POWERS, Events, Metafeature, frames_of, positions
from jaxclust.series.segmenting import Segmentations

SUMMARIES = ("mean", "minimum", "maximum")


class Group(NamedTuple):
    """The events that are segmented together. ``channel`` is None if they come from all."""

    metafeature: Metafeature
    channel: int | None
    order: int = 0
    width: int = 1


class Block(NamedTuple):
    """Padded series: as they were given, and less each channel's origin."""

    raw: Float[Array, "series channels time"]
    centred: Float[Array, "series channels time"]
    lengths: Int[Array, " series"]
    backend: Backend


@dataclasses.dataclass(frozen=True)
class Layout:
    """Which events are looked for, and where.

    Attributes:
        kinds: Each metafeature, with the channels that it reads.
    """

    kinds: tuple[tuple[Metafeature, tuple[int, ...]], ...]
    widths: tuple[int, ...]
    orders: tuple[int, ...]
    is_relative: bool

    def _groups_of(self, kind: Metafeature, channels: tuple[int, ...]) -> list[Group]:
        if kind.reads != "views":
            return [Group(kind, one) for one in (channels if kind.reads == "channel" else [None])]
        return [Group(kind, c, o, w) for c in channels for o in self.orders for w in self.widths]

    @functools.cached_property
    def groups(self) -> list[Group]:
        """Every group, in the order of the results."""
        return [group for kind in self.kinds for group in self._groups_of(*kind)]

    @property
    def n_parameters(self) -> int:
        """The most that any metafeature has."""
        return max(len(kind.parameters) for kind, _ in self.kinds)

    def views(self, block: Block) -> tuple[Float[Array, "channels views series time"], Array]:
        """All views of all channels, and their lengths ``[views, series]``."""
        of_channel = functools.partial(
            views.all_views, lengths=block.lengths, widths=self.widths, orders=self.orders
        )
        return jax.vmap(of_channel, 1, (0, None))(block.centred)

    def _inputs(self, block: Block) -> Iterator[tuple[Metafeature, Array, Array]]:
        seen, lengths = self.views(block)
        for kind, channels in self.kinds:
            chosen = jnp.array(channels)
            if kind.reads == "views":
                yield (
                    kind,
                    seen[chosen].reshape(-1, *seen.shape[2:]),
                    jnp.tile(lengths, (len(channels), 1)),
                )
            else:
                values = (
                    block.raw[None] if kind.reads == "series" else block.raw.swapaxes(0, 1)[chosen]
                )
                yield kind, values, jnp.tile(block.lengths[None], (len(values), 1))

    def map_groups(self, use: Callable[[Events, Any], Any], block: Block, each: Any) -> list[Any]:
        """``use(events, each[group])`` for every group, in one array for each metafeature."""
        results, start = [], 0
        for kind, values, lengths in self._inputs(block):

            def of_group(inputs: tuple, kind: Metafeature = kind) -> Any:
                return use(self._in_time(kind, kind(*inputs[:2]), block.lengths), inputs[2])

            inputs = (
                values,
                lengths,
                tiling.take(each, slice(start, start := start + len(values))),
            )
            # On a CPU, a group's events stay in the cache, and its loop ends with its last event.
            results.append(
                jax.vmap(of_group)(inputs) if block.backend.batches else lax.map(of_group, inputs)
            )
        return results

    def _in_time(self, kind: Metafeature, events: Events, lengths: Array) -> Events:
        shape = (*events.present.shape, len(kind.parameters))
        if events.parameters.shape != shape or len(events.present) != len(lengths):
            raise ValueError(f"{kind} must give parameters {shape}, not {events.parameters.shape}.")
        parameters = events.parameters.astype(jax.dtypes.canonicalize_dtype(float))
        if self.is_relative:
            size = jnp.maximum(lengths, 1).astype(parameters.dtype)
            factors = [size ** -TIME_POWERS.get(name, 0) for name in kind.parameters]
            parameters *= jnp.stack(factors, axis=-1)[:, None]
        present = (
            events.present & jnp.all(jnp.isfinite(parameters), axis=-1) & (lengths > 0)[:, None]
        )
        return Events(parameters, present, events.spans)


@compiled("layout", "size")
def sample(key: Array, block: Block, layout: Layout, size: int) -> tuple[Array, Array, Array]:
    """Up to ``size`` events of each group, evenly spread: parameters, series or -1, and how many
    there are in all."""

    def of_group(events: Events, offset: Array) -> tuple[Array, Array, Array]:
        places, is_real = positions(events.present.reshape(1, -1), events.present.size)
        total = jnp.sum(is_real, dtype=jnp.int32)
        stride = jnp.maximum(total.astype(offset.dtype) / size, 1)
        ranks = (jnp.arange(size, dtype=offset.dtype) * stride + offset * (stride - 1)).astype("i4")
        chosen = jnp.take(places[0], ranks, mode="clip")
        rows = events.parameters.reshape(-1, events.parameters.shape[-1])[chosen]
        rows = jnp.pad(rows, [(0, 0), (0, layout.n_parameters - rows.shape[1])])
        owners = jnp.where(ranks < total, chosen // events.present.shape[1], -1)
        return tiling.choose(owners >= 0, rows, 0), owners, total

    offsets = jax.random.uniform(key, (len(layout.groups), size), block.raw.dtype)
    return jax.tree.map(
        lambda *parts: jnp.concatenate(parts), *layout.map_groups(of_group, block, offsets)
    )


def _regions(found: Segmentations, n_parameters: int) -> Regions:
    return Regions(found.centroids[..., :n_parameters], found.used, found.scale[:n_parameters])


def _summaries(values: Array, lengths: Array) -> Float[Array, "channels views series summaries"]:
    is_real = (frames_of(values[0]) < lengths[..., None])[None]
    size = lengths.astype(values.dtype)[None]
    mean = ratio(jnp.sum(values, -1, where=is_real), size)
    low = jnp.min(values, -1, where=is_real, initial=jnp.inf)
    high = jnp.max(values, -1, where=is_real, initial=-jnp.inf)
    return jnp.where(size[..., None] > 0, jnp.stack([mean, low, high], axis=-1), 0)


@compiled("layout", "names")
def features(
    block: Block, found: Segmentations, layout: Layout, names: tuple[str, ...]
) -> tuple[Float[Array, "series groups names best k"], Float[Array, "series channels views 3"]]:
    """The named features of every region, and the ``SUMMARIES`` of every view."""

    def of_group(events: Events, own: Segmentations) -> Array:
        each = attribution.attribute(events, _regions(own, events.parameters.shape[-1]))
        return jnp.stack([each[name] for name in names], axis=1)

    regional = jnp.concatenate(layout.map_groups(of_group, block, found))
    return regional.swapaxes(0, 1), jnp.moveaxis(_summaries(*layout.views(block)), 2, 0)


@compiled("layout")
def placed_events(block: Block, found: Segmentations, layout: Layout) -> list[tuple[Events, Array]]:
    """For one series, by metafeature: its events, and their squared distances from centroids."""

    def of_group(events: Events, own: Segmentations) -> tuple[Events, Array]:
        events = tiling.take(events, 0)
        squares = _regions(own, events.parameters.shape[-1]).squares(events.parameters.T)
        return events, squares.swapaxes(0, 1)

    return layout.map_groups(of_group, block, found)
