"""Likelihood cross-validation (Smyth, 2000), with every fold and every k in one batch."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import Mesh
from jaxtyping import Float, Int

from jaxclust.core import inputs, tiling
from jaxclust.core.frame import standardise
from jaxclust.core.programs import searching
from jaxclust.core.race import race
from jaxclust.mixture import expectation, limits, models, restarts, selection, starts, trial
from jaxclust.mixture.trial import Trial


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
    name = models.check_name(covariance_type)
    X, observed = inputs.as_gappy_table(X, observed, n_folds, "n_folds")
    models.check_memory([name], math.prod(sizes), sizes[1], X.shape[1])
    weights, max_steps = inputs.as_weights(weights, X), inputs.as_limit("max_steps", max_steps)
    return _cross_validate(
        key, X, weights, observed, max_steps, tol, sizes, name, tile_bytes, mesh=mesh
    )


@searching("sizes", "name", "tile_bytes")
def _cross_validate(
    key: Array,
    X: Array,
    weights: Array | None,
    observed: Array | None,
    max_steps: Array,
    tol: Array,
    sizes: tuple[int, int, int],
    name: str,
    tile_bytes: int | None,
) -> CrossValidation:
    (n_folds, k, n_init), is_diagonal = sizes, models.axis_aligned([name])
    table = standardise(X, weights, observed, one_scale=models.are_round([name]))
    supported = limits.measure(table, is_diagonal)
    supported = supported._replace(support=supported.support * (1 - 1 / n_folds))
    fold_key, key = jax.random.split(key)
    order = jnp.argsort(jnp.where(table.weights > 0, jax.random.uniform(fold_key, (len(X),)), 2))
    folds = jnp.argsort(order).astype(jnp.int32) % n_folds
    slots = (restarts.block_size(table, n_folds * k * n_init, k), k)
    plan = expectation.plan(
        X.shape, slots, is_diagonal, observed is not None, tile_bytes=tile_bytes
    )
    rows = tiling.tile(
        table.rows, plan.tile_rows, None if weights is None else tiling.n_used(weights)
    )
    tiled_folds = tiling.tile(folds, plan.tile_rows).tiles

    def rows_of(own: Array, held_out: bool) -> tiling.Rows:
        """The rows, with a weight for each candidate of a block."""
        x, amounts, *mask = rows.tiles
        counts = (tiled_folds[:, None] == own[None, :, None]) == held_out
        return rows._replace(tiles=(x, jnp.where(counts, amounts[:, None], 0), *mask))

    def seed(fold: Array) -> Any:
        training = table._replace(
            weights=jnp.where(folds == fold, 0, table.weights), is_unweighted=False
        )
        used = jnp.repeat(jnp.tri(k, dtype=bool), n_init, axis=0)
        return starts.draw(
            jax.random.fold_in(key, fold), training, k * n_init, k, is_diagonal, used=used
        )

    def advance(block: tuple[Trial, Array]) -> tuple[Trial, Array]:
        trials, own = block
        model = models.look_up([name], 0 * own)
        return trial.advance(trials, model, supported, rows_of(own, False)), own

    def review(batch: tuple[Trial, Array]) -> tuple[Array, Array]:
        return selection.is_running(batch[0], tol, max_steps), batch[0].n_steps

    def score(block: tuple[Trial, Array]) -> Array:
        held_out = rows_of(block[1], True)
        found = expectation.expect(block[0].scored, held_out, True, rounding=supported.rounding)
        return jnp.stack([found.log_likelihood, found.penalty], axis=1)

    each = jnp.arange(n_folds, dtype=jnp.int32)
    moments = jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:]), lax.map(seed, each))
    batch = (trial.begin(moments, [name]), jnp.repeat(each, k * n_init))
    batch = race(batch, advance, review, plan.block)
    merits = jnp.where(batch[0].is_sound, batch[0].curve[:, -1], -jnp.inf).reshape(-1, n_init)
    winners = tiling.take(batch, jnp.argmax(merits, axis=1) + n_init * jnp.arange(len(merits)))
    by_fold, penalties = tiling.map_blocks(score, winners, plan.block).T.reshape(2, n_folds, k)

    in_fold = jnp.where(folds[None] == each[:, None], table.weights[None], 0)
    shares = jnp.sum(in_fold, axis=1, keepdims=True) / jnp.sum(table.weights)
    by_fold -= table.log_volume_of(in_fold)[:, None]
    overall, penalty = (
        jnp.sum(jnp.where(shares > 0, shares * part, 0), axis=0) for part in (by_fold, penalties)
    )
    rises = jnp.append(jnp.diff(overall - penalty) > 0, False)
    return CrossValidation(jnp.argmin(rises).astype(jnp.int32) + 1, overall, by_fold, folds)
