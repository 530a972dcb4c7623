"""EM from the host, for rows that come a chunk at a time. Their sums are added in float64."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxclust.core import devices, tiling
from jaxclust.core.arrays import device_dtype, weigh
from jaxclust.core.programs import compiled
from jaxclust.data.chunks import Chunk
from jaxclust.data.dataset import Dataset
from jaxclust.data.standardizer import Standardizer
from jaxclust.data.tables import Tile
from jaxclust.mixture import steps
from jaxclust.mixture.expectation import Expectation, swap, to_statistics
from jaxclust.mixture.families.base import Family, MStepConfig, MStepResult
from jaxclust.mixture.parameters import Components, Mixture, to_users
from jaxclust.mixture.steps import EM, EMState

# After a variance has fallen by this factor in one step, raw moments may have lost it.
_SUDDEN_FALL = 8


@compiled()
def _m_step(family: Family, config: MStepConfig, state: EMState) -> MStepResult:
    return steps.m_step(family, config, state)


class Sums(NamedTuple):
    """Weighted sums over rows, for a block.

    Attributes:
        counts: Of each component's responsibilities,
        firsts: of their products with the deviations from its mean,
        seconds: and with those deviations' squares.
        scores: Of the three scores in ``Expectation``.
        observed: Of each column's cells that are not missing.
    """

    counts: Float[Array, "block k"]
    firsts: Float[Array, "block k d"]
    seconds: Array
    scores: Float[Array, "block 3"]
    observed: Float[Array, "block d"]

    def expectation(self, means: Any) -> Expectation:
        """The statistics and the mean scores, given the means that the sums are about."""
        scores = self.scores / self.counts.sum(axis=1, keepdims=True)
        return Expectation(to_statistics(*swap((*self[:3], means))), *scores.T)


def _sums(parameters: tuple[Family, Components, Any], chunk: Chunk, exact: bool) -> Sums:
    (family, components, rounding), (X, weights, observed, backend) = parameters, chunk
    mixture, total = components.mixture, jnp.sum(weights)
    plan = family.plan(backend, X.shape, mixture.weights.shape, observed is not None)
    rows = tiling.tile(Tile(X, weights, observed), plan)
    found, *scores = steps.e_step(family, components, rows, rounding, exact, is_part=True)[:4]
    counts, shifts = total * found.weights, found.means - mixture.means
    squares = found.covariances + found.storage.outer(shifts, shifts)
    seen = (
        jnp.full(X.shape[1], total)
        if observed is None
        else weigh(weights, observed.astype(X.dtype)).sum(0)
    )
    moments = (counts, weigh(counts, shifts), weigh(counts, squares))
    result = Sums(*moments, total * jnp.stack(scores, axis=1), seen[None])
    return jax.tree.map(lambda a: jnp.where(total > 0, a, 0), result)


def on_device(tree: Any) -> Any:
    """Floats in the precision that programs run in."""
    return jax.tree.map(lambda a: a.astype(device_dtype()) if a.dtype.kind == "f" else a, tree)


def restarted(state: EMState) -> EMState:
    """Candidates from other rows, on the host. Their next step scores their components here."""
    state = devices.to_host(state)
    return state._replace(n_steps=0 * state.n_steps, n_collapses=0 * state.n_collapses)


class StreamedEM(EM):
    """The steps on a user's rows. The candidates of a block share each reading of them."""

    def __init__(
        self, family: Family, config: MStepConfig, data: Dataset, standardizer: Standardizer
    ) -> None:
        super().__init__(family, devices.to_host(config), data.chunks(standardizer))
        self._weights, self.log_volume = data.shares, np.nan

    def m_step(self, state: EMState) -> MStepResult:
        def of_one(one: EMState) -> MStepResult:
            if one.n_steps[0] == 0:
                return MStepResult(one.components, one.axes, one.n_pooled)
            return devices.to_host(_m_step(self.family, self.config, on_device(one)))

        # One at a time, so that blocks of any size share a program.
        return tiling.join([of_one(tiling.take(state, [i])) for i in range(len(state.model))])

    def sums(self, components: Components, exact: bool = False) -> Sums:
        """One pass, or two if the first has lost a component that became tight."""
        blocks = (tiling.take(components, [i]) for i in range(len(components.mixture.weights)))
        each = [(self.family, one, self.config.rounding) for one in blocks]
        sums = tiling.join(self.rows.sum(_sums, each, self._weights, exact))
        counts, mixture = sums.counts[..., None], components.mixture
        scatters = mixture.storage.diagonal(sums.seconds) * counts - sums.firsts**2
        if not exact and np.any(scatters < mixture.variances * counts**2 / _SUDDEN_FALL):
            return self.sums(components, exact=True)
        self.log_volume = self.rows.standardizer.log_volume(sums.observed[0] / sums.counts[0].sum())
        return sums

    def e_step(self, components: Components, model: Array, exact: Array | bool) -> Expectation:
        return self.sums(components, bool(exact)).expectation(components.mixture.means)

    def to_users(self, components: Components) -> Mixture:
        """A block's first mixture, in float64 and in the user's units."""
        return to_users(tiling.take(components.mixture, 0), self.rows.standardizer)
