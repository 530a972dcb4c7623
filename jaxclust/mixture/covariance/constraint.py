"""The most likely covariances that a model allows, given the free ones.

Seen along its axes, every model is a rule for variances. So one M-step serves all fourteen: fit
volume and shape to the variances along the axes, turn the axes, and repeat while that gains.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from jaxclust.core.arrays import product
from jaxclust.core.tiling import choose
from jaxclust.mixture import tuning
from jaxclust.mixture.covariance import rotation
from jaxclust.mixture.covariance.models import EQUAL, IDENTITY, VARIABLE, Model
from jaxclust.mixture.matrices import DENSE
from jaxclust.mixture.parameters import Mixture, Statistics, pooled


def _fit_variances(
    found: Float[Array, "d block k"], volumes: Array, weights: Array, model: Model
) -> tuple[Array, Array]:
    """The best shapes for these volumes, then the best volumes. Returns the variances too."""
    shared = jnp.sum((weights / volumes)[None] * found, axis=-1, keepdims=True)
    code = model.shape[None, :, None]
    shapes = jnp.where(code == VARIABLE, found, jnp.where(code == EQUAL, shared, 1))
    shapes /= _geometric_mean(shapes)[None]
    volumes = jnp.mean(found / shapes, axis=0)
    common = jnp.sum(weights * volumes, axis=-1, keepdims=True)
    volumes = jnp.where(model.volume[:, None] == EQUAL, common, volumes)
    return volumes[None] * shapes, volumes


def _geometric_mean(variances: Array) -> Array:
    return jnp.exp(jnp.mean(jnp.log(variances), axis=0))


def _iterate(
    weights: Array, scatters: Array, axes: Array | None, model: Model, n_sweeps: int | None
) -> tuple[Array, Any]:
    """Alternate between axes and variances. Without ``axes``, the scatters are variances."""
    alternates, finfo = model.alternates, jnp.finfo(weights.dtype)
    # A gradient divides by the square of a variance.
    least = float(finfo.tiny / finfo.eps if n_sweeps is None else finfo.eps**2)
    is_shared = model.orientation == EQUAL
    ranks = jnp.arange(len(scatters), dtype=weights.dtype)[:, None, None]

    def refit(scatters: Array, volumes: Array | None) -> tuple[Array, Array, Array]:
        found = jnp.maximum(scatters if axes is None else rotation.variances_along(scatters), least)
        if volumes is None:
            volumes = jnp.where(model.volume[:, None] == EQUAL, 1, _geometric_mean(found))
        variances, volumes = _fit_variances(found, volumes, weights, model)
        return (
            variances,
            volumes,
            jnp.sum(weights[None] * (jnp.log(variances) + found / variances), (0, 2)) / 2,
        )

    def improve(state: tuple) -> tuple:
        scatters, turned, variances, volumes, loss, _, n_done = state
        if turned is not None:
            # Axes that only have to diagonalise are sorted too, so that a common shape suits all.
            sorts = ~is_shared | (model.shape == EQUAL)
            pulls = jnp.where(sorts[None, :, None], ranks / volumes[None], 1 / variances)
            pulls = jnp.where(model.turns[None, :, None], weights[None] * pulls, 0)
            scatters, turned = lax.cond(
                jnp.any(model.turns),
                lambda: rotation.sweep(scatters, turned, pulls, is_shared),
                lambda: (scatters, turned),
            )
        variances, volumes, new_loss = refit(scatters, volumes)
        gains = jnp.abs(loss - new_loss) > tuning.SWEEP_GAIN
        goes_on = jnp.any(gains & (alternates | model.turns)) & (n_done < tuning.MOST_SWEEPS)
        return scatters, turned, variances, volumes, new_loss, goes_on, n_done + 1

    first = (scatters, axes, *refit(scatters, None), jnp.any(alternates | model.turns), 0)
    if n_sweeps is None:
        last = lax.while_loop(lambda state: state[5], improve, first)
    else:
        last = lax.scan(lambda state, _: (improve(state), None), first, length=n_sweeps)[0]
    return last[2], last[1]


def fit_model(
    statistics: Statistics,
    model: Model,
    units: Array,
    axes: Array | None,
    n_sweeps: int | None = None,
) -> tuple[Mixture, Array | None]:
    """Fit each model of a block to its statistics, and return the axes for the next step too.

    ``units`` is each column's unit in the user's data, where a sphere has to be round and axes
    have to be at right angles. Other models fit alike in any units, and keep the standard ones.
    A fixed ``n_sweeps`` allows gradients; None sweeps for as long as that gains.
    """
    weights = statistics.weights
    is_mixed = (model.orientation != IDENTITY) & (model.shape != model.orientation)
    needs_units = (model.shape == IDENTITY) | is_mixed
    units = jnp.where(needs_units[:, None, None], units[None, None], 1)
    spreads = statistics.variances * units**2
    finfo = jnp.finfo(weights.dtype)
    if axes is None:
        variances = _iterate(weights, jnp.moveaxis(spreads, -1, 0), None, model, n_sweeps)[0]
        covariances = statistics.storage.from_diagonal(jnp.moveaxis(variances, 0, -1) / units**2)
    else:
        # A scatter that is flat in some direction keeps the little that rounding could give it.
        scatters = statistics.covariances + DENSE.from_diagonal(finfo.eps * statistics.variances)
        seen = units[..., None] * axes
        scatters = product("bkij,bkil->bkjl", seen, product("bkij,bkjl->bkil", scatters, seen))
        scatters, turned = (jnp.moveaxis(a, (2, 3), (0, 1)) for a in (scatters, axes))
        variances, turned = _iterate(weights, scatters, turned, model, n_sweeps)
        variances, axes = jnp.moveaxis(variances, 0, -1), jnp.moveaxis(turned, (0, 1), (2, 3))
        roots = axes * jnp.sqrt(variances)[..., None, :] / units[..., None]
        covariances = product("bkim,bkjm->bkij", roots, roots)
    plain = choose(model.volume == EQUAL, pooled(statistics), statistics.covariances)
    return Mixture(weights, statistics.means, choose(model.is_plain, plain, covariances)), axes
