"""A mixture as a distribution: densities, responsibilities and samples."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import Mesh
from jaxtyping import Float

from jaxclust.core import devices, inputs, tiling
from jaxclust.core.programs import compiled
from jaxclust.mixture import expectation, missing
from jaxclust.mixture.factor import Factored, cholesky, factor_above
from jaxclust.mixture.missing import Completion
from jaxclust.mixture.parameters import Mixture, as_mixture, as_one_mixture, blank_unused, times
from jaxclust.mixture.shares import softmax_parts

T = TypeVar("T")


def prepared(mixture: Mixture) -> tuple[Factored, Array]:
    """One mixture as a ``[k, 1]`` block, and the origin that it has been moved to."""
    # An origin taken from the mixture keeps each row's result apart from the other rows.
    origin = lax.stop_gradient(mixture.means[jnp.argmax(mixture.weights)])[None]
    centred = blank_unused(mixture._replace(means=mixture.means - origin)).symmetrised()
    tiny = float(jnp.finfo(origin.dtype).tiny)
    return factor_above(tiling.take(centred, (slice(None), None)), tiny), origin


def _map_completions(
    use: Callable[[Completion], T], mixture: Mixture, X: Array, observed: Array
) -> T:
    factored, origin = prepared(mixture)
    plan = expectation.plan(X.shape, (1, len(mixture.weights)), mixture.is_diagonal, True)
    rows = tiling.tile((X - origin, observed), plan.tile_rows)
    return tiling.map_rows(lambda tile: missing.complete(use, factored, *tile), rows, len(X))


def map_logits(
    function: Callable[[Array], T], mixture: Mixture, X: Array, observed: Array | None
) -> T:
    """Apply ``function`` to one mixture's weighted log-densities ``[k, rows]``, tile by tile."""
    if observed is not None:
        return _map_completions(lambda found: function(found.logits[:, 0]), mixture, X, observed)
    factored, origin = prepared(mixture)
    logits = expectation.centred_logits(factored)
    plan = tiling.plan(len(X), 1, mixture.means.size)
    rows = tiling.tile(X - origin, plan.tile_rows)
    return tiling.map_rows(lambda x: function(logits(x)[:, 0]), rows, len(X))


def log_density(logits: Float[Array, "k rows"]) -> Float[Array, " rows"]:
    """The mixture's log-density, from its components'."""
    largest, _, total = softmax_parts(logits)
    return largest + jnp.log(total)


def posterior(logits: Float[Array, "k rows"]) -> Float[Array, "k rows"]:
    """The responsibilities, from the components' log-densities."""
    _, exponentials, total = softmax_parts(logits)
    return exponentials / total[None]


@compiled("function")
def _for_each_mixture(
    function: Callable[[Array], Array], mixture: Mixture, X: Array, observed: Array | None
) -> Array:
    batch = mixture.weights.shape[:-1]
    flat = jax.tree.map(lambda a: a.reshape(-1, *a.shape[len(batch) :]), mixture)
    results = lax.map(lambda one: map_logits(function, one, X, observed), flat)
    return results.reshape(*batch, *results.shape[1:])


def log_prob(
    mixture: Mixture, X: Any, *, observed: Any = None, mesh: Mesh | None = None
) -> Float[Array, "*batch rows"]:
    """The log-density of each row: ``ln Σ_j w_j N(x; μ_j, Σ_j)``.

    With a mask ``observed``, it is the density of the observed cells.

    Examples:
        >>> from jaxclust import mixture
        >>> normal = mixture.Mixture([1.0], [[0.0]], [[[1.0]]])
        >>> round(float(mixture.log_prob(normal, [[0.0]])[0]), 4)
        -0.9189
    """
    X, observed = inputs.as_gappy_table(X, observed)
    return _for_each_mixture(
        log_density, as_mixture(mixture, X.dtype, X.shape[1]), X, observed, mesh=mesh
    )


def responsibilities(
    mixture: Mixture, X: Any, *, observed: Any = None, mesh: Mesh | None = None
) -> Float[Array, "*batch rows k"]:
    """The probability that each row came from each component. An unused slot gets 0."""
    X, observed = inputs.as_gappy_table(X, observed)
    return _for_each_mixture(
        posterior, as_mixture(mixture, X.dtype, X.shape[1]), X, observed, mesh=mesh
    )


def impute(mixture: Mixture, X: Any, *, observed: Any) -> Float[Array, "rows d"]:
    """Fill each missing cell with its expected value, given the rest of its row."""
    X, observed = inputs.as_gappy_table(X, observed)
    return filled(as_mixture(as_one_mixture(mixture), X.dtype, X.shape[1]), X, observed)


@compiled()
def filled(mixture: Mixture, X: Array, observed: Array) -> Array:
    """``impute``, for checked arrays."""
    means = blank_unused(mixture).means[..., None]

    def expected(found: Completion) -> Array:
        return jnp.sum(posterior(found.logits) * (means + found.deviations[:, 0]), axis=0)

    return jnp.where(observed, X, _map_completions(expected, mixture, X, observed))


def sample(key: Array, mixture: Mixture, n: int) -> Float[Array, "n d"]:
    """Draw ``n`` independent rows from one mixture."""
    return sample_with_labels(key, as_one_mixture(mixture), inputs.check_count("n", n))[0]


@compiled("n")
def sample_with_labels(key: Array, mixture: Mixture, n: int) -> tuple[Array, Array]:
    """Draw ``n`` rows, and say which component each came from."""
    label_key, noise_key = jax.random.split(key)
    weights, means, covariances = mixture = blank_unused(mixture)
    labels = jax.random.choice(label_key, len(weights), (n,), p=weights)
    noise = jax.random.normal(noise_key, (n, means.shape[1]), means.dtype)
    roots = jnp.sqrt(covariances) if mixture.is_diagonal else cholesky(mixture)

    def colour(block: tuple[Array, Array]) -> Array:
        return means[block[0]] + times(roots[block[0]], block[1], mixture.is_diagonal)

    return tiling.map_blocks(
        colour, (labels, noise), tiling.plan(n, 1, roots[0].size).tile_rows, devices.ROWS
    ), labels
