"""One search for the regions of every group of events."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from jaxclust import disparity as disparities
from jaxclust.core import inputs, tiling
from jaxclust.core.arrays import first_least
from jaxclust.core.backend import Backend
from jaxclust.core.programs import compiled, run_search
from jaxclust.directed import problem, segmentation, subsets
from jaxclust.directed.problem import RegionsConfig
from jaxclust.directed.regions import Regions

METHODS = ("directed", "kmeans")


class Segmentations(NamedTuple):
    """The best few segmentations of each group.

    Attributes:
        centroids: In the events' units.
        used: Which slots hold a region. None of those is empty.
        scale: Each parameter's standard deviation, or infinity where it is constant.
        ranges: The least and the largest parameters of each region's events.
    """

    centroids: Float[Array, "groups best k d"]
    used: Bool[Array, "groups best k"]
    scale: Float[Array, "groups d"]
    ranges: Float[Array, "groups best k d 2"]


def search(
    key: Array,
    events: Any,
    classes: Any,
    *,
    n_classes: int,
    n_best: int = 1,
    n_trials: int = 1000,
    min_regions: int = 2,
    max_regions: int = 8,
    disparity: str | disparities.Disparity = "chi_squared",
    method: str = "directed",
) -> Segmentations:
    """Segment each group's events on its own, all in one program.

    A group whose events are all alike gets one region, and one without any gets none.

    Args:
        key: A JAX random key.
        events: ``[groups, events, parameters]``. Pad the parameters with a constant.
        classes: ``[groups, events]``: the class of each event's series, or -1 for no event.
        n_classes: The number of classes.
        n_best: How many segmentations to keep for each group.
        n_trials: The random subsets that are tried for each group.
        method: "directed", or "kmeans", which ignores the classes.
    """
    if jnp.ndim(events) != 3 or jnp.shape(classes) != jnp.shape(events)[:2]:
        raise ValueError("Give events [groups, events, parameters], and classes [groups, events].")
    if not jnp.size(events):
        raise ValueError(
            f"events is empty: its shape is {jnp.shape(events)}. Pad it with class -1."
        )
    method = inputs.check_choice("search", method, METHODS)
    n_classes = inputs.check_count("n_classes", n_classes)
    config = RegionsConfig.checked(
        method, n_classes, min_regions, max_regions, disparity, is_padded=True
    )
    n_trials = inputs.as_count("n_trials", n_trials)
    n_best = inputs.check_count("n_segmentations", n_best)
    return _search(key, events, classes, n_trials, Backend.of(events), config, n_best)


@compiled("config", "n_best")
def _search(
    key: Array,
    events: Array,
    classes: Array,
    n_trials: Array,
    backend: Backend,
    config: RegionsConfig,
    n_best: int,
) -> Segmentations:
    of_group = functools.partial(_search_group, config, n_best, backend)
    one = functools.partial(run_search, backend, of_group, n_trials)
    return jax.vmap(one)(jax.random.split(key, len(events)), events, classes)


def _search_group(
    config: RegionsConfig,
    n_best: int,
    backend: Backend,
    n_trials: Array,
    key: Array,
    X: Array,
    y: Array,
) -> Segmentations:
    k, is_present = config.max_regions, y >= 0
    # A group without events searches on a stand-in, and its regions come out empty.
    stand_in = ~jnp.any(is_present) & (jnp.arange(len(y)) == 0)
    y = jnp.where(stand_in, 0, y)
    table, standardizer = problem.standardise(X, y, None, config.n_classes, backend)
    scale = standardizer.scale
    if config.method == "directed":
        rows = subsets.random(key, table, n_trials, config, n_best)
        alone = jnp.full(k, -1, jnp.int32).at[0].set(jnp.argmax(is_present).astype(jnp.int32))
        rows = rows.at[0].set(jnp.where(rows[0, 0] < 0, alone, rows[0]))
        regions = Regions(X[rows], rows >= 0, scale)
    else:
        fit = jax.vmap(lambda own: segmentation.undirected(own, table, standardizer, config))
        centers = fit(jax.random.split(key, n_best))
        regions = Regions(centers, ~jnp.isnan(centers[..., 0]), scale)
    own = first_least(regions.squares(X.T))
    is_in = (own[:, None] == jnp.arange(k, dtype=jnp.int32)[None, :, None]) & is_present[None, None]
    cells = jnp.stack([X.T, -X.T], axis=1)[None, None]
    lowest = jnp.min(jnp.where(is_in[:, :, None, None], cells, jnp.inf), axis=-1)
    used = regions.used & jnp.isfinite(lowest[..., 0, 0])
    ranges = lowest * jnp.array([1, -1], X.dtype)[None, None, None]
    return Segmentations(tiling.choose(used, regions.centroids, 0), used, scale, ranges)
