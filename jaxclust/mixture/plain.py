"""Textbook EM, for a fixed number of steps from given starts."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import Mesh
from jaxtyping import Float

from jaxclust.core import inputs, tiling
from jaxclust.core.frame import standardise
from jaxclust.core.programs import compiled
from jaxclust.mixture import constraint, expectation, maximisation, models
from jaxclust.mixture.parameters import Mixture, as_mixture, from_variances, rescale, to_table


def em(
    init: Mixture,
    X: Any,
    *,
    n_steps: int,
    covariance_type: str = "full",
    weights: Any = None,
    observed: Any = None,
    reg_covar: float = 0.0,
    tile_bytes: int | None = None,
    mesh: Mesh | None = None,
) -> tuple[Mixture, Float[Array, "*batch n_steps"]]:
    """Run EM (Dempster, Laird and Rubin, 1977) on a batch of mixtures at once.

    Nothing here stops a component from collapsing; ``fit`` does.

    Args:
        init: The starts. Leading axes are candidates, and a slot of weight 0 stays unused.
        X: The table, ``[rows, columns]``.
        n_steps: How many steps each candidate takes.
        covariance_type: "full", "tied", "diag", "spherical", or one of "EII" to "VVV".
        weights: One weight for each row.
        observed: A mask like ``X`` that is False in the missing cells, which may hold anything.
        reg_covar: Added to every variance in each M-step, in the data's units.
        tile_bytes: The working memory for one tile. The default suits the device.
        mesh: Devices that share the rows, or the candidates if its axis is named so.

    Returns:
        The mixtures after the last step, and the mean log-likelihood before each step. Variances
        ``[..., k, d]`` come back as variances if the model is axis-aligned.

    Examples:
        >>> from jaxclust import mixture
        >>> start = mixture.Mixture([0.5, 0.5], [[0.0], [9.0]], [[[1.0]], [[1.0]]])
        >>> fitted, history = mixture.em(start, [[0.0], [2.0], [10.0], [12.0]], n_steps=3)
        >>> [round(mean) for mean in fitted.means[:, 0].tolist()], history.shape
        ([1, 11], (3,))
    """
    name = models.check_name(covariance_type)
    n_steps = inputs.check_count("n_steps", n_steps)
    X, observed = inputs.as_gappy_table(X, observed)
    init = as_mixture(init, X.dtype, X.shape[1])
    models.check_memory([name], math.prod(init.weights.shape[:-1]), *init.means.shape[-2:])
    weights = inputs.as_weights(weights, X)
    return _em(init, X, weights, observed, reg_covar, n_steps, name, tile_bytes, mesh=mesh)


@compiled("n_steps", "name", "tile_bytes")
def _em(
    init: Mixture,
    X: Array,
    weights: Array | None,
    observed: Array | None,
    reg_covar: Array,
    n_steps: int,
    name: str,
    tile_bytes: int | None,
) -> tuple[Mixture, Array]:
    batch = init.weights.shape[:-1]
    starts = jax.tree.map(lambda a: a.reshape(-1, *a.shape[len(batch) :]), init)
    if starts.is_diagonal and not models.axis_aligned([name]):
        starts = starts._replace(covariances=from_variances(starts.covariances, False))
    table = standardise(X, weights, observed, one_scale=models.are_round([name]))
    starts = to_table(starts, table)
    plan = expectation.plan(
        X.shape,
        starts.weights.shape,
        starts.is_diagonal,
        observed is not None,
        tile_bytes=tile_bytes or 2 * tiling.default_tile_bytes(),
    )
    rows = tiling.tile(table.rows, plan.tile_rows)

    def run(block: Mixture) -> tuple[Mixture, Array]:
        model = models.look_up([name], jnp.zeros(len(block.weights), jnp.int32))
        maximise = functools.partial(maximisation.textbook, model, table.scale, reg_covar)

        def step(current: maximisation.Maximum, index: Array) -> tuple[maximisation.Maximum, Array]:
            # A start need not be of the model.
            is_tied = models.is_tied(name) and (index > 0)
            found = expectation.expect(current.factored, rows, is_tied=is_tied)
            return maximise(found.moments, current.axes), found.log_likelihood

        first = maximise(block, constraint.first_axes(block, [name]))
        first = first._replace(factored=maximisation.prepare(block))
        last, history = lax.scan(step, first, jnp.arange(n_steps))
        return last.factored.mixture, history.T

    fitted, history = tiling.map_blocks(run, starts, plan.block)
    result = (rescale(fitted, table.scale, table.origin), history - table.log_volume)
    return jax.tree.map(lambda a: a.reshape(*batch, *a.shape[1:]), result)
