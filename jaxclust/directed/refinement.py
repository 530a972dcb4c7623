"""Moving centroids off the rows, by gradient ascent on the disparity of a soft table."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxclust.core import distances, tiling
from jaxclust.directed import regions
from jaxclust.directed.problem import Design, Labelled

_N_STEPS = 150
# As shares of the rows' mean margin. Each ascent cools to a tenth of where it began.
_TEMPERATURES = (0.5, 0.15, 0.05)
_COOLING = 0.1
_LEARNING_RATE = 0.05


def refine(
    centroids: Float[Array, "k d"], used: Bool[Array, " k"], table: Labelled, design: Design
) -> Float[Array, "ascents k d"]:
    """Ascend from standardised centroids at several temperatures, and return where each ends."""
    import optax  # Here, since it would add a tenth to the time of importing JAX.

    batch, dtype = (len(_TEMPERATURES), 1), centroids.dtype
    start = regions.Regions(
        jnp.tile(centroids[None], (*batch, 1)),
        jnp.tile(used[None], batch),
        jnp.ones_like(centroids[0]),
    )
    plan = start.plan(len(table.values), design.n_classes, tile_bytes=design.tile_bytes)
    rows = tiling.tile((table.values, table.classes, table.amounts), plan.tile_rows)

    def margins(tile: tuple[Array, ...]) -> Array:
        _, nearest, second = distances.two_nearest(start.squares(tile[0]))
        return jnp.sum((second - nearest)[0] * tile[2])

    margin = tiling.fold(margins, rows) / jnp.sum(table.amounts)
    stride = jnp.sqrt(margin / centroids.shape[1])
    optimiser = optax.adam(optax.cosine_decay_schedule(_LEARNING_RATE, _N_STEPS), eps=1e-20)

    def loss(points: Array, progress: Array) -> Array:
        temperatures = margin * jnp.array(_TEMPERATURES, dtype) * _COOLING**progress
        moved = start._replace(centroids=points)
        tables = regions.soft_tables(moved, temperatures, rows, design.n_classes)
        return -jnp.sum(design.disparity(table.rescaled(tables)))

    def step(state: tuple, progress: Array) -> tuple[tuple, None]:
        points, moments = state
        updates, moments = optimiser.update(jax.grad(loss)(points, progress), moments)
        return (points + stride * updates, moments), None

    first = (start.centroids, optimiser.init(start.centroids))
    # Optax raises floats to the power of its integer step count.
    with jax.numpy_dtype_promotion("standard"):
        return lax.scan(step, first, jnp.linspace(0, 1, _N_STEPS, dtype=dtype))[0][0]
