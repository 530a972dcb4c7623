"""Likelihood cross-validation (Smyth, 2000), with every fold and every k in one batch."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import Mesh
from jaxtyping import Float, Int

from jaxclust.core import inputs, loops, tiling
from jaxclust.core.arrays import product, ratio
from jaxclust.core.backend import Backend
from jaxclust.core.programs import searching
from jaxclust.data import limits
from jaxclust.data.tables import standardise
from jaxclust.mixture import families, fitting, starts, steps
from jaxclust.mixture.families.base import Family, MStepConfig
from jaxclust.mixture.steps import EM, EMState


class CrossValidation(NamedTuple):
    """Held-out mean log-likelihoods, and the k that they choose.

    Attributes:
        n_components: The k after which ``log_likelihood`` first stops rising, with each value
            spread over its recording step.
        log_likelihood: Over all rows, for each k from 1.
        by_fold: For each fold and k.
        folds: The fold in which each row was held out.
    """

    n_components: Int[Array, ""]
    log_likelihood: Float[Array, " k"]
    by_fold: Float[Array, "folds k"]
    folds: Int[Array, " rows"]


def cross_validate(
    key: Array,
    X: Any,
    *,
    max_components: int,
    n_folds: int = 10,
    covariance_type: str = "full",
    weights: Any = None,
    observed: Any = None,
    n_init: int = 3,
    max_steps: int = 200,
    tol: float = 1e-4,
    tile_bytes: int | None = None,
    mesh: Mesh | None = None,
) -> CrossValidation:
    """Choose k by raising it while the likelihood of held-out rows rises.

    Each fold and k gets the best of ``n_init`` starts, which are seeded and judged on the training
    rows alone. The other options are those of ``fit``.

    Examples:
        >>> import jax
        >>> from jaxclust import datasets, mixture
        >>> X = datasets.load_faithful()
        >>> result = mixture.cross_validate(jax.random.key(0), X, max_components=2)
        >>> int(result.n_components), [round(value, 1) for value in result.log_likelihood.tolist()]
        (2, [-4.8, -4.2])
    """
    sizes = (
        inputs.check_count("n_folds", n_folds, 2),
        inputs.check_count("max_components", max_components),
        inputs.check_count("n_init", n_init),
    )
    family, backend = families.of(covariance_type).general, Backend.of(X, tile_bytes, mesh)
    X, observed = inputs.as_gappy_table(X, observed, n_folds, "n_folds")
    family.check_memory(math.prod(sizes), sizes[1], X.shape[1], backend)
    weights, max_steps = inputs.as_weights(weights, X), inputs.as_limit("max_steps", max_steps)
    return _cross_validate(
        key, X, weights, observed, max_steps, tol, family, backend, sizes, mesh=mesh
    )


@searching("sizes")
def _cross_validate(
    key: Array,
    X: Array,
    weights: Array | None,
    observed: Array | None,
    max_steps: Array,
    tol: Array,
    family: Family,
    backend: Backend,
    sizes: tuple[int, int, int],
) -> CrossValidation:
    n_folds, k, n_init = sizes
    table, standardizer = standardise(X, weights, observed, family.is_round, backend)
    found = limits.measure(table, family.has_correlations)
    config = MStepConfig.guarded(
        table.units, found._replace(support=found.support * (1 - 1 / n_folds))
    )
    fold_key, key = jax.random.split(key)
    order = jnp.argsort(jnp.where(table.weights > 0, jax.random.uniform(fold_key, (len(X),)), 2))
    folds = jnp.argsort(order).astype(jnp.int32) % n_folds
    slots = (fitting.block_size(table, n_folds * k * n_init, k), k)
    plan = family.plan(backend, X.shape, slots, observed is not None)
    rows, tiled_folds = table.tiles(plan), tiling.tile(folds, plan).arrays

    def em_on(own: Array, held_out: bool) -> EM:
        """The rows get a weight for each candidate of a block."""
        counts = (tiled_folds[:, None] == own[None, :, None]) == held_out
        tiles = rows.arrays._replace(weights=jnp.where(counts, rows.arrays.weights[:, None], 0))
        return EM(family, config, rows._replace(arrays=tiles))

    def seed(fold: Array) -> Any:
        amounts = jnp.where(folds == fold, 0, table.weights)
        training = table._replace(weights=amounts, n_used=tiling.n_used(amounts))
        used = jnp.repeat(jnp.tri(k, dtype=bool), n_init, axis=0)
        return starts.draw(
            jax.random.fold_in(key, fold), training, family, k * n_init, k, used=used
        )

    def advance(block: tuple[EMState, Array]) -> tuple[EMState, Array]:
        return em_on(block[1], False).round(block[0]), block[1]

    def priority(batch: tuple[EMState, Array]) -> tuple[Array, Array]:
        return batch[0].is_running(tol, max_steps), batch[0].n_steps

    def score(block: tuple[EMState, Array]) -> Array:
        found = em_on(block[1], True).e_step(block[0].components, block[0].model, exact=True)
        return jnp.stack([found.log_likelihood, found.penalty], axis=1)

    each = jnp.arange(n_folds, dtype=jnp.int32)
    statistics = jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:]), lax.map(seed, each))
    batch = (steps.init(statistics, family), jnp.repeat(each, k * n_init))
    batch = loops.schedule(batch, advance, priority, plan.block)
    merits = jnp.where(batch[0].is_sound, batch[0].curve[:, -1], -jnp.inf).reshape(-1, n_init)
    winners = tiling.take(batch, jnp.argmax(merits, axis=1) + n_init * jnp.arange(len(merits)))
    by_fold, penalties = tiling.map_blocks(score, winners, plan.block).T.reshape(2, n_folds, k)

    in_fold = jnp.where(folds[None] == each[:, None], table.weights[None], 0)
    shares = jnp.sum(in_fold, axis=1, keepdims=True) / jnp.sum(table.weights)
    is_seen = jnp.ones_like(X) if observed is None else observed.astype(X.dtype)
    seen = ratio(product("ft,td->fd", in_fold, is_seen), jnp.sum(in_fold, axis=1, keepdims=True))
    by_fold -= standardizer.log_volume(seen)[:, None]
    overall, penalty = (
        jnp.sum(jnp.where(shares > 0, shares * part, 0), axis=0) for part in (by_fold, penalties)
    )
    rises = jnp.append(jnp.diff(overall - penalty) > 0, False)
    return CrossValidation(jnp.argmin(rises).astype(jnp.int32) + 1, overall, by_fold, folds)
