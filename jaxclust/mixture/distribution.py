"""A mixture as a distribution: densities, responsibilities and samples."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import Mesh
from jaxtyping import Float

from jaxclust.core import devices, inputs, tiling
from jaxclust.core.backend import Backend
from jaxclust.core.programs import compiled
from jaxclust.data.chunks import Chunk
from jaxclust.data.tables import Tile
from jaxclust.mixture import families
from jaxclust.mixture.covariance.cholesky import factor_above, roots_of
from jaxclust.mixture.expectation import softmax_parts
from jaxclust.mixture.families.base import Family
from jaxclust.mixture.families.missing import Completion
from jaxclust.mixture.parameters import (
    Components,
    Mixture,
    as_mixture,
    as_one_mixture,
    blank_unused,
)

T = TypeVar("T")


def prepared(mixture: Mixture) -> tuple[Components, Array]:
    """One mixture as a ``[k, 1]`` block, and the origin that it has been moved to."""
    # An origin taken from the mixture keeps each row's result apart from the other rows.
    origin = lax.stop_gradient(mixture.means[jnp.argmax(mixture.weights)])[None]
    centred = blank_unused(mixture._replace(means=mixture.means - origin)).symmetrised()
    tiny = float(jnp.finfo(origin.dtype).tiny)
    return factor_above(tiling.take(centred, (slice(None), None)), tiny), origin


def _map_completions(
    use: Callable[[Completion], T], family: Family, mixture: Mixture, chunk: Chunk
) -> T:
    (components, origin), X = prepared(mixture), chunk.X
    plan = family.plan(chunk.backend, X.shape, (1, len(mixture.weights)), True)
    rows = tiling.tile(Tile(X - origin, None, chunk.observed), plan)
    return tiling.map_rows(lambda tile: family.complete(use, components, tile), rows, len(X))


def map_logits(function: Callable[[Array], T], family: Family, mixture: Mixture, chunk: Chunk) -> T:
    """Apply ``function`` to one mixture's weighted log-densities ``[k, rows]``, tile by tile."""
    if chunk.observed is not None:
        return _map_completions(lambda found: function(found.logits[:, 0]), family, mixture, chunk)
    (components, origin), X = prepared(mixture), chunk.X
    logits = family.log_densities(components)
    rows = tiling.tile(X - origin, tiling.plan(chunk.backend, len(X), 1, mixture.means.size))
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
    function: Callable[[Array], Array], mixture: Mixture, X: Array, observed: Any, backend: Backend
) -> Array:
    batch, chunk = mixture.weights.shape[:-1], Chunk(X, None, observed, backend)
    flat = jax.tree.map(lambda a: a.reshape(-1, *a.shape[len(batch) :]), mixture)
    results = lax.map(lambda one: map_logits(function, families.storing(one), one, chunk), flat)
    return results.reshape(*batch, *results.shape[1:])


def _of_users_rows(function: Callable, mixture: Mixture, X: Any, observed: Any, mesh: Any) -> Array:
    X, observed = inputs.as_gappy_table(X, observed)
    mixture, backend = as_mixture(mixture, X.dtype, X.shape[1]), Backend.of(X, mesh=mesh)
    return _for_each_mixture(function, mixture, X, observed, backend, mesh=mesh)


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
    return _of_users_rows(log_density, mixture, X, observed, mesh)


def responsibilities(
    mixture: Mixture, X: Any, *, observed: Any = None, mesh: Mesh | None = None
) -> Float[Array, "*batch rows k"]:
    """The probability that each row came from each component. An unused slot gets 0."""
    return _of_users_rows(posterior, mixture, X, observed, mesh)


def impute(mixture: Mixture, X: Any, *, observed: Any) -> Float[Array, "rows d"]:
    """Fill each missing cell with its expected value, given the rest of its row."""
    X, observed = inputs.as_gappy_table(X, observed)
    mixture = as_mixture(as_one_mixture(mixture), X.dtype, X.shape[1])
    return _impute(mixture, X, observed, Backend.of(X))


@compiled()
def _impute(mixture: Mixture, X: Array, observed: Any, backend: Backend) -> Array:
    return filled((families.storing(mixture), mixture), Chunk(X, None, observed, backend))


def filled(model: tuple[Family, Mixture], chunk: Chunk) -> Array:
    """``impute``, for one chunk."""
    family, mixture = model
    if chunk.observed is None:
        return chunk.X
    means = blank_unused(mixture).means[..., None]

    def expected(found: Completion) -> Array:
        return jnp.sum(posterior(found.logits) * (means + found.deviations[:, 0]), axis=0)

    return jnp.where(chunk.observed, chunk.X, _map_completions(expected, family, mixture, chunk))


def sample(key: Array, mixture: Mixture, n: int) -> Float[Array, "n d"]:
    """Draw ``n`` independent rows from one mixture."""
    mixture = as_one_mixture(mixture)
    return sample_with_labels(key, mixture, Backend.of(mixture.means), inputs.check_count("n", n))[
        0
    ]


@compiled("n")
def sample_with_labels(
    key: Array, mixture: Mixture, backend: Backend, n: int
) -> tuple[Array, Array]:
    """Draw ``n`` rows, and say which component each came from."""
    label_key, noise_key = jax.random.split(key)
    weights, means, covariances = mixture = blank_unused(mixture)
    labels = jax.random.choice(label_key, len(weights), (n,), p=weights)
    noise = jax.random.normal(noise_key, (n, means.shape[1]), means.dtype)
    roots = jnp.sqrt(covariances) if mixture.is_diagonal else roots_of(mixture)

    def colour(block: tuple[Array, Array]) -> Array:
        return means[block[0]] + mixture.storage.times(roots[block[0]], block[1])

    return tiling.map_blocks(
        colour, (labels, noise), tiling.plan(backend, n, 1, roots[0].size).tile_rows, devices.ROWS
    ), labels
