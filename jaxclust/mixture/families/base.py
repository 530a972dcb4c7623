"""The interface between a kind of component and all that fits, searches, streams or predicts."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxclust.core import memory, tiling
from jaxclust.core.backend import Backend
from jaxclust.core.tiling import Tiles
from jaxclust.data.limits import Limits
from jaxclust.data.tables import Tile
from jaxclust.mixture.expectation import Expectation, centred_pass, mean_scores, swap, weigh_rows
from jaxclust.mixture.families import missing
from jaxclust.mixture.matrices import DENSE, DIAGONAL, Storage
from jaxclust.mixture.parameters import Components, Mixture, Statistics

T = TypeVar("T")

# A fit holds about a dozen float32 copies of each candidate's covariances.
_BYTES_PER_NUMBER = 48


class MStepConfig(NamedTuple):
    """What an M-step knows about its standardised table.

    Attributes:
        units: Each column's unit in the user's data, relative to the largest.
        limits: What the table supports. It may be None if there is a ridge.
        ridge: Added to each column's variance, in place of the tiny floor of ``limits``.
        rounding: In a search that compares different k, that of ``limits``. None is plain EM.
        fixed: The parts that stay as they are, as flags ``[2, k]``: in the first step, and later.
    """

    units: Float[Array, " d"]
    limits: Any
    ridge: Float[Array, " d"] | None = None
    rounding: Float[Array, " d"] | None = None
    fixed: Mixture | None = None

    @classmethod
    def guarded(cls, units: Array, limits: Limits) -> "MStepConfig":
        """For a search that compares different k."""
        return cls(units, limits, rounding=limits.rounding)


class MStepResult(NamedTuple):
    """A block's next components.

    Attributes:
        components: Their parameters.
        axes: Whatever the next M-step would like to start from, or None.
        n_pooled: How many of each candidate's components fell back on a pooled variance.
    """

    components: Components
    axes: Array | None
    n_pooled: Int[Array, " block"]


@dataclasses.dataclass(frozen=True)
class Family(abc.ABC):
    """A kind of component, with the models of it that one fit uses.

    A subclass gives its ``NAMES``, its log-density, its M-step and its parameter count. The other
    methods have defaults, by which the sufficient statistics are each column's mean and variance.
    Arguments named ``model`` hold each candidate's position among ``names``.
    """

    NAMES: ClassVar[tuple[str, ...]]
    storage: ClassVar[Storage] = DIAGONAL

    names: tuple[str, ...]

    def __init_subclass__(cls) -> None:
        # A family is a pytree without arrays, so it passes through jit beside its parameters.
        jax.tree_util.register_static(cls)

    @abc.abstractmethod
    def log_densities(self, components: Components) -> Callable[[Array], Array]:
        """Prepare the map from rows ``[d, rows]`` to ``ln w + ln p(x)``, as ``[k, block, rows]``.

        The components are laid out ``[k, block]``.
        """

    @abc.abstractmethod
    def m_step(
        self,
        statistics: Statistics,
        model: Array,
        config: MStepConfig,
        axes: Array | None,
        is_differentiable: bool = False,
    ) -> MStepResult:
        """The most likely components for a block's statistics."""

    @abc.abstractmethod
    def n_parameters(self, model: Any, n_components: Any, n_columns: int) -> Any:
        """The number of free parameters, weights and means included."""

    def e_step(
        self, components: Components, rows: Tiles, exact: Array | bool, is_part: bool
    ) -> Expectation:
        """Score a block on complete rows, and gather its statistics.

        ``exact`` bars any quicker form that loses digits. With ``is_part``, the rows are only some
        of the table's, and the caller checks the whole for a component that has become tight.
        """
        return self.centred_e_step(components, components.mixture.means, rows)

    def centred_e_step(self, components: Components, reference: Array, rows: Tiles) -> Expectation:
        """The E-step by ``log_densities``, with sums about points near the next means."""
        components = swap(components)
        logits = self.log_densities(components)
        statistics, scores = centred_pass(
            lambda x, weights: weigh_rows(logits(x), weights, components.discounts),
            swap(reference),
            rows,
            self.storage,
        )
        return Expectation(statistics, *mean_scores(scores))

    def complete(
        self, use: Callable[[missing.Completion], T], components: Components, tile: Tile
    ) -> T:
        """Hand ``use`` what ``[k, block]`` components make of rows with missing cells."""
        raise ValueError(f"covariance_type={self.NAMES[0]!r} takes no missing cells.")

    @property
    def general(self) -> "Family":
        """The same models, with an E-step that takes any parameters and gives free statistics."""
        return self

    @property
    def has_correlations(self) -> bool:
        """Whether a component can lie across the columns' axes."""
        return self.storage is DENSE

    @property
    def is_round(self) -> bool:
        """Whether all the models are spheres, for which the columns have to keep one scale."""
        return False

    @property
    def differences(self) -> np.ndarray:
        """How far each model is from each other one, in steps of a search."""
        return 1 - np.eye(len(self.names))

    def first_axes(self, statistics: Statistics, units: Array | None = None) -> Array | None:
        """The ``axes`` of a first M-step. With ``units``, they are to suit these statistics."""
        return None

    def has_own_shape(self, model: Array) -> Bool[Array, " block"]:
        """Whether each component has a variance of its own in each column."""
        return jnp.ones(model.shape, bool)

    def rows_needed(self, model: Any, n_columns: int) -> Any:
        """The fewest rows that one component can be estimated from."""
        return 3 + 0 * model

    def is_plausible(self, mixture: Mixture, model: Array, limits: Limits) -> Bool[Array, " block"]:
        """Whether a fit may win a search."""
        return jnp.ones(model.shape, bool)

    def is_too_wide(self, limits: Limits, k: int) -> Array | bool:
        """Whether the rows are too few for the parameters, so that no likelihood ranks starts."""
        return False

    def head_starts(self, statistics: Statistics, config: MStepConfig) -> Float[Array, " starts"]:
        """What each start's likelihood is raised by when they are compared."""
        return jnp.zeros_like(statistics.weights[:, 0])

    def overstatement(
        self, components: Components, uncertainty: Array, config: MStepConfig
    ) -> Float[Array, " block"]:
        """How much of each start's mean log-likelihood is owed to spikes and overfitting."""
        return jnp.zeros_like(uncertainty)

    def n_features(self, n_columns: int) -> int:
        """The sufficient statistics of one component."""
        return (
            1
            + n_columns
            + (n_columns * (n_columns + 1) // 2 if self.has_correlations else n_columns)
        )

    def plan(
        self,
        backend: Backend,
        shape: tuple[int, ...],
        slots: tuple[int, ...],
        has_gaps: bool = False,
        **options: int,
    ) -> tiling.Plan:
        """The tile and block for ``[candidates, k]`` slots. The options are ``tiling.plan``'s."""
        (n_rows, d), (n_candidates, k) = shape, slots
        # The centred form holds a number for every column too, but only memory limits that.
        per_candidate, shared = k * (d if has_gaps else -(-d // 16)), self.n_features(d) // 2
        return tiling.plan(
            backend, n_rows, n_candidates, per_candidate, min(shared, 4 * d), **options
        )

    def check_memory(self, n_candidates: int, k: int, d: int, backend: Backend) -> None:
        """Refuse a batch of mixtures that cannot fit."""
        remedy = "covariance_type='diag', " * self.has_correlations
        memory.check(
            _BYTES_PER_NUMBER * n_candidates * k * d ** (1 + self.has_correlations),
            f"{n_candidates} candidates of {k} components on {d:,} columns",
            f"Use {remedy}fewer columns, fewer components or fewer candidates.",
            backend.device_bytes,
        )
