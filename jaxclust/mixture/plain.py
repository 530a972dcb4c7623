"""Textbook EM, for a fixed number of steps from given starts."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from jaxclust.core import inputs, tiling
from jaxclust.core.frame import standardise
from jaxclust.mixture import expectation, models
from jaxclust.mixture.factor import Factored, factor_above
from jaxclust.mixture.parameters import Mixture, as_mixture, blank_unused, from_variances, rescale


def em(
    init: Mixture,
    X: Any,
    *,
    n_steps: int,
    covariance_type: str = "full",
    weights: Any = None,
    reg_covar: float = 0.0,
    tile_bytes: int | None = None,
) -> tuple[Mixture, Float[Array, "*batch n_steps"]]:
    """Run EM (Dempster, Laird and Rubin, 1977) on a batch of mixtures at once.

    Nothing here stops a component from collapsing; ``fit`` does.

    Args:
        init: The starts. Leading axes are candidates, and a slot of weight 0 stays unused.
        X: The table, ``[rows, columns]``.
        n_steps: How many steps each candidate takes.
        covariance_type: "full", "tied", "diag" or "spherical".
        weights: One weight for each row.
        reg_covar: Added to every variance in each M-step, in the data's units.
        tile_bytes: The working memory for one tile. The default suits the device.

    Returns:
        The mixtures after the last step, and the mean log-likelihood before each step. Variances
        ``[..., k, d]`` come back as variances if the model is axis-aligned.

    Example:
        >>> from jaxclust import mixture
        >>> start = mixture.Mixture([0.5, 0.5], [[0.0], [9.0]], [[[1.0]], [[1.0]]])
        >>> fitted, history = mixture.em(start, [[0.0], [2.0], [10.0], [12.0]], n_steps=3)
        >>> [round(mean) for mean in fitted.means[:, 0].tolist()], history.shape
        ([1, 11], (3,))
    """
    name = models.check_name(covariance_type)
    n_steps = inputs.check_count("n_steps", n_steps)
    X = inputs.as_table(X)
    init = as_mixture(init, X.dtype, X.shape[1])
    return _em(init, X, inputs.as_weights(weights, X), reg_covar, n_steps, name, tile_bytes)


@functools.partial(jax.jit, static_argnames=("n_steps", "name", "tile_bytes"))
def _em(
    init: Mixture,
    X: Array,
    weights: Array | None,
    reg_covar: Array,
    n_steps: int,
    name: str,
    tile_bytes: int | None,
) -> tuple[Mixture, Array]:
    batch = init.weights.shape[:-1]
    starts = jax.tree.map(lambda a: a.reshape(-1, *a.shape[len(batch) :]), init)
    if starts.is_diagonal and not models.axis_aligned([name]):
        starts = starts._replace(covariances=from_variances(starts.covariances, False))
    table = standardise(X, weights)
    # Subtracting the origin first is exact for data that is far from zero.
    starts = starts._replace(means=starts.means - table.origin[None, None])
    starts = rescale(starts, 1 / table.scale, jnp.zeros_like(table.origin))
    plan = expectation.plan(
        X.shape, starts.weights.shape, starts.is_diagonal, tile_bytes=tile_bytes
    )
    rows = tiling.tile((table.values, table.weights), plan.tile_rows)
    ridge = from_variances((reg_covar / table.scale**2)[None, None], starts.is_diagonal)

    def prepare(mixture: Mixture) -> Factored:
        return factor_above(blank_unused(mixture), jnp.finfo(X.dtype).eps ** 2)

    def step(factored: Factored, _: None) -> tuple[Factored, Array]:
        found = expectation.expect(factored, rows)
        model = models.look_up([name], jnp.zeros(len(found.log_likelihood), jnp.int32))
        mixture = models.constrain(found.moments, model, table.scale / jnp.max(table.scale))
        mixture = mixture._replace(covariances=mixture.covariances + ridge)
        return prepare(mixture), found.log_likelihood

    def run(block: Mixture) -> tuple[Mixture, Array]:
        factored, history = lax.scan(step, prepare(block), length=n_steps)
        return factored.mixture, history.T

    fitted, history = tiling.map_blocks(run, starts, plan.block)
    result = (rescale(fitted, table.scale, table.origin), history - table.log_volume)
    return jax.tree.map(lambda a: a.reshape(*batch, *a.shape[1:]), result)
