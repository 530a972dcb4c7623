"""Moving centroids off the rows, by gradient ascent on the disparity of a soft table."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxclust.core import distances, tiling
from jaxclust.directed import regions, tuning
from jaxclust.directed.problem import Labelled, RegionsConfig


def refine(
    centroids: Float[Array, "k d"], used: Bool[Array, " k"], table: Labelled, config: RegionsConfig
) -> Float[Array, "ascents k d"]:
    """Ascend from standardised centroids at several temperatures, and return where each ends."""
    import optax  # Here, since it would add a tenth to the time of importing JAX.

    batch, dtype = (len(tuning.TEMPERATURES), 1), centroids.dtype
    start = regions.Regions(
        jnp.tile(centroids[None], (*batch, 1)),
        jnp.tile(used[None], batch),
        jnp.ones_like(centroids[0]),
    )
    plan = start.plan(table.backend, len(table.values), config.n_classes)
    rows = tiling.tile((table.values, table.classes, table.amounts), plan)

    def margins(tile: tuple[Array, ...]) -> Array:
        _, nearest, second = distances.two_nearest(start.squares(tile[0]))
        return jnp.sum((second - nearest)[0] * tile[2])

    margin = tiling.fold(margins, rows) / jnp.sum(table.amounts)
    stride = jnp.sqrt(margin / centroids.shape[1])
    optimiser = optax.adam(
        optax.cosine_decay_schedule(tuning.LEARNING_RATE, tuning.N_ASCENT_STEPS), eps=1e-20
    )

    def loss(points: Array, progress: Array) -> Array:
        temperatures = margin * jnp.array(tuning.TEMPERATURES, dtype) * tuning.COOLING**progress
        moved = start._replace(centroids=points)
        tables = regions.soft_tables(moved, temperatures, rows, config.n_classes)
        return -jnp.sum(config.disparity(table.rescaled(tables)))

    def step(state: tuple, progress: Array) -> tuple[tuple, None]:
        points, moments = state
        updates, moments = optimiser.update(jax.grad(loss)(points, progress), moments)
        return (points + stride * updates, moments), None

    first = (start.centroids, optimiser.init(start.centroids))
    # Optax raises floats to the power of its integer step count.
    with jax.numpy_dtype_promotion("standard"):
        return lax.scan(step, first, jnp.linspace(0, 1, tuning.N_ASCENT_STEPS, dtype=dtype))[0][0]
