"""A mixture with a given number of components, from a batch of starts."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from jaxclust.core import inputs, tiling
from jaxclust.core.frame import standardise
from jaxclust.core.race import race
from jaxclust.kmeans import seeding
from jaxclust.mixture import expectation, guard, models, starts, trial
from jaxclust.mixture.parameters import Mixture, rescale
from jaxclust.mixture.trial import Trial


class MixtureFit(NamedTuple):
    """The best start's mixture, its mean log-likelihood, its ``Status`` and its steps."""

    mixture: Mixture
    log_likelihood: Float[Array, ""]
    status: Int[Array, ""]
    n_steps: Int[Array, ""]


def fit(
    key: Array,
    X: Any,
    n_components: int,
    *,
    covariance_type: str = "full",
    weights: Any = None,
    n_init: int = 8,
    max_steps: int = 1000,
    tol: float = 1e-6,
    tile_bytes: int | None = None,
) -> MixtureFit:
    """Fit a Gaussian mixture by EM from greedy k-means++ starts. A collapsed start never wins.

    Args:
        key: A JAX random key.
        X: The table, ``[rows, columns]``.
        n_components: The number of components. With fewer distinct rows, some slots stay unused.
        covariance_type: "full" or "tied", which give covariances ``[k, d, d]``, or "diag" or
            "spherical", which give variances ``[k, d]``.
        weights: One weight for each row.
        n_init: How many starts run side by side. They take turns to see the data as it is,
            standardised and whitened.
        max_steps: The most EM steps for each start, rounded up to a multiple of 5.
        tol: A start has converged once a step gains no more mean log-likelihood than this.
        tile_bytes: The working memory for one tile. The default suits the device.

    Example:
        >>> import jax
        >>> from jaxclust import datasets, mixture
        >>> X = datasets.load_faithful()
        >>> round(float(mixture.fit(jax.random.key(0), X, 2).log_likelihood) * len(X), 2)
        -1130.26
    """
    name = models.check_name(covariance_type)
    k = inputs.check_count("n_components", n_components)
    n_init = inputs.check_count("n_init", n_init)
    X = inputs.as_table(X, k, "n_components")
    return _fit(key, X, inputs.as_weights(weights, X), max_steps, tol, k, name, n_init, tile_bytes)


@functools.partial(jax.jit, static_argnames=("k", "name", "n_init", "tile_bytes"))
def _fit(
    key: Array,
    X: Array,
    weights: Array | None,
    max_steps: Array,
    tol: Array,
    k: int,
    name: str,
    n_init: int,
    tile_bytes: int | None,
) -> MixtureFit:
    table = standardise(X, weights)
    limits = guard.measure(table)
    is_diagonal = models.axis_aligned([name])
    plan = expectation.plan(X.shape, (n_init, k), is_diagonal, tile_bytes=tile_bytes)
    rows = tiling.tile((table.values, table.weights), plan.tile_rows)

    sample, numbers = seeding.draw(key, table, n_init, k)
    maps = starts.views(sample, limits.units, is_diagonal)[jnp.arange(n_init) % starts.N_VIEWS]
    moments = starts.plus_plus(sample, maps, jnp.ones((n_init, k), bool), numbers, is_diagonal)

    def model_of(block: Trial) -> models.Model:
        return models.look_up([name], jnp.zeros_like(block.n_steps))

    def advance(block: Trial) -> Trial:
        advanced = trial.advance(block, model_of(block), rows, limits)
        return tiling.choose(review(block)[0], advanced, block)

    def review(trials: Trial) -> tuple[Array, Array]:
        in_time = (trials.n_steps < max_steps) | (trials.n_steps == 0)
        return trials.is_sound & ~trials.has_converged(tol) & in_time, trials.n_steps

    trials = race(trial.begin(moments), advance, review, plan.block)
    best = tiling.take(trials, jnp.lexsort((-trials.log_likelihood, ~trials.is_sound))[:1])
    exact = expectation.expect(best.scored, rows, exact=True)
    return MixtureFit(
        mixture=rescale(tiling.take(best.scored.mixture, 0), table.scale, table.origin),
        log_likelihood=exact.log_likelihood[0] - table.log_volume,
        status=best.status(tol)[0],
        n_steps=best.n_steps[0],
    )
