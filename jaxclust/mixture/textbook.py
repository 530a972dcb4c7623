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
from jaxclust.core.backend import Backend
from jaxclust.core.programs import compiled
from jaxclust.data.tables import standardise
from jaxclust.mixture import families, steps
from jaxclust.mixture.covariance import cholesky
from jaxclust.mixture.families.base import Family, MStepConfig
from jaxclust.mixture.families.dense import DenseGaussian
from jaxclust.mixture.parameters import (
    Components,
    Mixture,
    Statistics,
    as_mixture,
    from_users,
    to_users,
)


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
    family, n_steps = families.of(covariance_type), inputs.check_count("n_steps", n_steps)
    X, observed = inputs.as_gappy_table(X, observed)
    init, backend = as_mixture(init, X.dtype, X.shape[1]), Backend.of(X, tile_bytes, mesh)
    n_starts, (k, d) = math.prod(init.weights.shape[:-1]), init.means.shape[-2:]
    family.check_memory(n_starts, k, d, backend)
    weights = inputs.as_weights(weights, X)
    return _em(init, X, weights, observed, reg_covar, family, backend, n_steps, mesh=mesh)


@compiled("n_steps")
def _em(
    init: Mixture,
    X: Array,
    weights: Array | None,
    observed: Array | None,
    reg_covar: Array,
    family: Family,
    backend: Backend,
    n_steps: int,
) -> tuple[Mixture, Array]:
    batch = init.weights.shape[:-1]
    starts = jax.tree.map(lambda a: a.reshape(-1, *a.shape[len(batch) :]), init)
    if starts.is_diagonal:
        starts = starts._replace(covariances=family.storage.from_diagonal(starts.covariances))
    elif not family.has_correlations:
        family = DenseGaussian(family.names)
    table, standardizer = standardise(X, weights, observed, family.is_round, backend)
    config = MStepConfig(table.units, None, reg_covar / standardizer.scale**2)
    plan = family.plan(backend, X.shape, starts.weights.shape, observed is not None, size_factor=2)
    rows = table.tiles(plan, skips_padding=False)

    def run(block: Mixture) -> tuple[Mixture, Array]:
        model = jnp.zeros(len(block.weights), jnp.int32)

        def step(state: tuple[Components, Any], index: Array) -> tuple[Any, Array]:
            own, general = (
                functools.partial(steps.e_step, one, state[0], rows)
                for one in (family, family.general)
            )
            # A start need not be of the model.
            found = own() if family.general is family else lax.cond(index > 0, own, general)
            return family.m_step(found.statistics, model, config, state[1])[
                :2
            ], found.log_likelihood

        statistics = Statistics(*block)
        axes = family.m_step(statistics, model, config, family.first_axes(statistics)).axes
        last, history = lax.scan(step, (cholesky.prepare(block), axes), jnp.arange(n_steps))
        return last[0].mixture, history.T

    fitted, history = tiling.map_blocks(run, from_users(starts, standardizer, 1), plan.block)
    result = (
        to_users(fitted, standardizer),
        history - standardizer.log_volume(table.observed_shares),
    )
    return jax.tree.map(lambda a: a.reshape(*batch, *a.shape[1:]), result)
