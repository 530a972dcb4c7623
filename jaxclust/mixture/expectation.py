"""The E-step for a block of candidates: one pass that yields their scores and next moments.

It has two forms. In the *raw* one, each row becomes the features ``[1, x, x xᵀ]``; every
log-density is linear in them, so the pass is two matrix products. Raw moments cancel for a
component that is tight for its distance from the origin, and such a block takes the *centred* form,
at about twice the cost.

One shared covariance, and missing cells, each have a form of their own.

Inside a tile, arrays are laid out ``[component, candidate, row]``. Weights are ``[row]``, or
``[candidate, row]``.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jaxclust.core import tiling
from jaxclust.core.arrays import gram, product, reduce_leading
from jaxclust.core.tiling import Rows, fold
from jaxclust.kmeans.lloyd import with_ones
from jaxclust.mixture import missing, tied
from jaxclust.mixture.factor import Factored
from jaxclust.mixture.parameters import Mixture, diagonal, outer, times
from jaxclust.mixture.shares import Expectation, share_rows, swap, to_moments

T = TypeVar("T")

# The raw form's relative error in a variance, and its absolute error in a log-density, are about
# the squared whitened distance from the origin times epsilon. This is the most that is allowed.
_RAW_ERROR = 3e-4
_FEW_COLUMNS = 8
# A discount of e to the minus this is still a normal float32 number.
_LARGEST_EXPONENT = 60


def _n_features(n_columns: int, is_diagonal: bool) -> int:
    return 1 + n_columns + (n_columns if is_diagonal else n_columns * (n_columns + 1) // 2)


def _features(x: Float[Array, "d rows"], is_diagonal: bool) -> Float[Array, "features rows"]:
    """``[1, x, x²]`` or ``[1, x, upper triangle of x xᵀ]``. Gathering beats concatenating."""
    each = np.arange(len(x) + 1)
    pairs = (np.r_[0 * each, each[1:]], np.r_[each, each[1:]])
    left, right = pairs if is_diagonal else np.triu_indices(len(each))
    padded = with_ones(x)
    return padded[left] * padded[right]


def _raw_pays(n_components: int, n_columns: int, is_diagonal: bool) -> bool:
    """Whether a block has enough components to repay making the features."""
    return is_diagonal or (4 * n_components >= n_columns and n_columns <= 128)


def plan(
    shape: tuple[int, ...],
    slots: tuple[int, ...],
    is_diagonal: bool,
    has_gaps: bool = False,
    **options: Any,
) -> tiling.Plan:
    """The tile and block for EM of ``[candidates, k]`` slots. Options are ``tiling.plan``'s."""
    (n_rows, n_columns), (n_candidates, k) = shape, slots
    # The centred form holds a number for every column too, but only memory, not cache, limits it.
    per_candidate = k * (n_columns if has_gaps else -(-n_columns // 16))
    shared = min(_n_features(n_columns, is_diagonal) // 2, 4 * n_columns)
    return tiling.plan(n_rows, n_candidates, per_candidate, shared, **options)


def centred_logits(factored: Factored) -> Callable[[Array], Array]:
    """Prepare the map from a tile to the weighted log-densities of ``[k, block]`` components."""
    means, heights = factored.mixture.means, factored.log_heights[..., None]
    if factored.mixture.is_diagonal:
        means, roots = (jnp.moveaxis(a, -1, 0)[..., None] for a in (means, factored.whiteners))
        return lambda x: heights - 0.5 * jnp.sum(((x[:, None, None] - means) * roots) ** 2, axis=0)
    whiteners = jnp.moveaxis(factored.whiteners, -2, 0)
    whitened_means = jnp.moveaxis(times(factored.whiteners, means, False), -1, 0)[..., None]

    def logits(x: Array) -> Array:
        squares = (product("ikbj,jt->ikbt", whiteners, x) - whitened_means) ** 2
        return lax.optimization_barrier(heights - 0.5 * reduce_leading(jnp.add, squares))

    return logits


def centred_pass(
    share_out: Callable[[Array, Array], tuple[Array, T]],
    reference: Float[Array, "k block d"],
    rows: Rows,
    is_diagonal: bool,
) -> tuple[Mixture, T]:
    """The moments of the rows, as ``share_out(x, weights)`` divides them among the components.

    They are accurate wherever ``reference`` is near the means. Whatever else ``share_out``
    returns is summed and divided by the total weight.
    """
    reference = lax.stop_gradient(reference)
    by_column = jnp.moveaxis(reference, -1, 0)[..., None]

    def statistics(tile: tuple[Array, Array]) -> tuple[Array, Array, T]:
        x, weights = tile[:2]
        shares, extra = lax.optimization_barrier(share_out(x, weights))
        deviations = x[:, None, None] - by_column
        weighted = shares[None] * deviations
        if is_diagonal:
            sums = jnp.stack([jnp.sum(weighted, -1), jnp.sum(weighted * deviations, -1)], axis=-1)
        else:
            sums = product("ikbt,ft->ikbf", weighted, with_ones(x))
        return product("kbt,ft->kbf", shares, with_ones(x[:1]))[..., 0], sums, extra

    counts, sums, extra = fold(statistics, rows)
    sums = jnp.moveaxis(sums, 0, -2)
    firsts = sums[..., 0]
    if is_diagonal:
        seconds = sums[..., 1]
    else:
        seconds = sums[..., 1:] - outer(firsts, reference, False)
        seconds = (seconds + jnp.swapaxes(seconds, -1, -2)) / 2
    total = jnp.sum(counts, axis=0)
    return to_moments(counts, firsts, seconds, reference), jax.tree.map(lambda a: a / total, extra)


def _centred(factored: Factored, reference: Array, rows: Rows) -> Expectation:
    factored = swap(factored)
    logits = centred_logits(factored)
    moments, scores = centred_pass(
        lambda x, weights: share_rows(logits(x), weights, factored.discounts),
        swap(reference),
        rows,
        factored.mixture.is_diagonal,
    )
    return Expectation(moments, *scores)


def _raw(factored: Factored, precisions: Array, rows: Rows) -> Expectation:
    factored, precisions = swap((factored, precisions))
    means, is_diagonal = factored.mixture.means, factored.mixture.is_diagonal
    d = means.shape[-1]
    left, right = (np.arange(d),) * 2 if is_diagonal else np.triu_indices(d)
    linear = times(precisions, means, is_diagonal)
    constant = factored.log_heights - 0.5 * jnp.sum(linear * means, axis=-1)
    quadratic = precisions if is_diagonal else precisions[..., left, right]
    quadratic *= np.where(left == right, -0.5, -1).astype(means.dtype)[None, None]
    coefficients = jnp.concatenate([constant[..., None], linear, quadratic], axis=-1)

    def statistics(tile: tuple[Array, Array]) -> tuple[Array, tuple[Array, ...]]:
        x, weights = tile
        features = _features(x, is_diagonal)
        logits = product("kbf,ft->kbt", coefficients, features)
        shares, scores = share_rows(logits, weights, factored.discounts)
        if factored.mixture.weights.size < len(features):
            # A product runs faster with its longer side first.
            sums = product("ft,ct->fc", features, shares.reshape(-1, x.shape[1]))
            return sums.T.reshape(coefficients.shape), scores
        return product("kbt,ft->kbf", shares, features), scores

    sums, scores = fold(statistics, rows)
    counts, firsts, seconds = sums[..., 0], sums[..., 1 : 1 + d], sums[..., 1 + d :]
    if not is_diagonal:
        position = np.zeros((d, d), np.int32)
        position[left, right] = position[right, left] = np.arange(len(left))
        seconds = seconds[..., position]
    scores = tuple(score / jnp.sum(counts, axis=0) for score in scores)
    return Expectation(to_moments(counts, firsts, seconds, jnp.zeros_like(means)), *scores)


def expect(
    factored: Factored,
    rows: Rows,
    exact: Array | bool = False,
    is_tied: Array | bool = False,
    is_part: bool = False,
    rounding: Float[Array, " d"] | None = None,
) -> Expectation:
    """Score a block of mixtures, and gather their next moments.

    ``exact`` bars the raw form. ``is_tied`` promises that each mixture has one covariance, and
    that only the pooled one is wanted back. With ``is_part``, the rows are only some of the
    table's, and the caller checks the whole for a component that has just become tight.

    ``rounding`` is the variance of each value within its recording step. Over that interval, a
    component's expected log-density is lower by ``tr(precision @ diag(rounding)) / 2``.
    """
    mixture = factored.mixture
    if rounding is not None:
        losses = jnp.sum(factored.precision_diagonals * rounding[None, None], axis=-1) / 2
        least = jnp.min(jnp.where(mixture.weights > 0, losses, jnp.inf), axis=1, keepdims=True)
        exponents = jnp.clip(losses - least, 0, _LARGEST_EXPONENT)
        found = expect(
            factored._replace(discounts=jnp.exp(-exponents)), rows, exact, is_tied, is_part
        )
        rest = jnp.sum(found.moments.weights * (losses - exponents), axis=1)
        return found._replace(penalty=found.penalty + rest)
    if len(rows.tiles) > 2:
        return missing.expect(factored, rows)
    if is_tied is not False and mixture.means.shape[-1] > _FEW_COLUMNS:
        if is_tied is True:
            return tied.expect(factored, rows)
        return lax.cond(
            is_tied, lambda: tied.expect(factored, rows), lambda: expect(factored, rows, exact)
        )
    if exact is True or not _raw_pays(
        mixture.weights.size, mixture.means.shape[-1], mixture.is_diagonal
    ):
        return _centred(factored, mixture.means, rows)
    allowed = _RAW_ERROR / jnp.finfo(mixture.means.dtype).eps
    precisions = factored.whiteners**2 if mixture.is_diagonal else gram(factored.whiteners)
    sharpness = precisions if mixture.is_diagonal else diagonal(precisions)
    reach = jnp.sum(sharpness * (mixture.means**2 + mixture.variances), axis=-1)
    is_safe = ~jnp.any(reach > allowed) & ~jnp.asarray(exact)
    unscored = jnp.zeros_like(mixture.weights[:, 0])
    first = lax.cond(
        is_safe,
        lambda: _raw(factored, precisions, rows),
        lambda: Expectation(mixture, unscored, unscored, unscored),
    )
    # A component may become tight in this very step. Its raw mean is still a good reference.
    found = first.moments
    is_safe &= is_part or ~jnp.any(found.means**2 > allowed * found.variances)
    return lax.cond(is_safe, lambda: first, lambda: _centred(factored, found.means, rows))
