"""The GAKREM estimator."""

import warnings
from collections.abc import Sequence
from typing import Any, Self

from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from jaxclust.core import inputs
from jaxclust.estimators import validation
from jaxclust.estimators.mixture_base import MixtureEstimator
from jaxclust.gakrem import criteria, driver, tuning
from jaxclust.gakrem.problem import Mutation


class GAKREM(MixtureEstimator):
    """A Gaussian mixture that finds its own number of components and covariance type.

    A population of mixtures evolves by splitting, merging and crossing components. Each child gets
    five EM steps, and more while a logarithmic extrapolation foresees it winning (Nguyen and
    Cios, 2008). The search stops when generations bring nothing, and its finalists are converged.
    Above 131072 rows it runs on a growing sample, and ends on all rows.

    Args:
        min_components: The least k.
        max_components: The largest k. None starts at 16, and doubles while the leader is near the
            top. A winner at a cap that you set gives a warning.
        covariance_type: One of "EII" to "VVV", their aliases "full", "tied", "diag" and
            "spherical", a list of those, or "auto" for all fourteen.
        criterion: "bic", "icl", "aic", "log_k", or a function of a ``gakrem.Summary``. Lower is
            better.
        algorithm: "inherit", where children start from their parents' fitted parameters, or
            "published", where they are sets of rows. See ``as_published``.
        population_size: The survivors, and the children in each generation. None is 16 or 32 on
            a CPU, and up to 2048 on an accelerator.
        patience: The generations without progress that end the search. None grows with k.
        max_generations: The search ends after this many, whatever its progress.
        mutation: A JAX function of ``(key, parent, rows)`` that returns a child like the parent, in
            place of the built-in mutations. The parent is a ``Mixture`` with unused slots, or as
            published, positions among ``rows``. Those are a sample, and both are standardised.
        max_time: Seconds after which the best mixture so far is returned, with a warning. The
            clock starts once the first generation is compiled.
        progress: Whether to show a progress bar. None shows one for long fits on a terminal.
        random_state: None, an int or a NumPy ``RandomState``.
        checkpoint: A file that is written after each generation. A search that finds it goes on
            from there, and ends as an uninterrupted one does.
        mesh: Devices that share the rows, or the candidates if its axis is named so.

    Attributes:
        n_components_: The chosen k. Components are ordered by the first column's mean.
        covariance_type_: The chosen type.
        weights_: ``[k]``.
        means_: ``[k, d]``.
        covariances_: ``[k, d, d]``, whatever the type.
        labels_: Each training row's most likely component.
        log_likelihood_: The weighted mean log-likelihood of the training rows.
        criterion_: The winner's score.
        converged_: Whether the winner's EM converged.
        scores_: The best fit found for each type and k that was tried, as a dict of the columns
            ``covariance_type``, ``n_components``, ``score`` and ``log_likelihood``. Where rounded
            or repeated rows flatter a loser, each score is ``criterion_`` plus its losing margin.
        history_: The leader after each generation, in the same columns. On a sample, all but the
            last are estimates.
        n_iter_: The number of generations.
        max_components_: The top of the range that was searched.
        population_size_: The population size that was used.
        needs_float64_: Whether the rows were too tight or too flat for float32.

    Examples:
        >>> from jaxclust import GAKREM, datasets
        >>> X = datasets.load_faithful()
        >>> model = GAKREM(covariance_type="full", random_state=0).fit(X)
        >>> model.n_components_, round(model.bic(X), 1)
        (2, 2322.2)
    """

    # A pickle of version 0.1 has none.
    mutation: Mutation | None = None

    def __init__(
        self,
        min_components: int = 1,
        max_components: int | None = None,
        covariance_type: str | Sequence[str] = "auto",
        criterion: str | criteria.Criterion = "bic",
        random_state: Any = None,
        *,
        algorithm: str = "inherit",
        population_size: int | None = None,
        patience: int | None = None,
        max_generations: int = tuning.MAX_GENERATIONS,
        mutation: Mutation | None = None,
        max_time: float | None = None,
        progress: bool | None = None,
        checkpoint: Any = None,
        mesh: Any = None,
    ) -> None:
        self.min_components = min_components
        self.max_components = max_components
        self.covariance_type = covariance_type
        self.criterion = criterion
        self.random_state = random_state
        self.algorithm = algorithm
        self.population_size = population_size
        self.patience = patience
        self.max_generations = max_generations
        self.mutation = mutation
        self.max_time = max_time
        self.progress = progress
        self.checkpoint = checkpoint
        self.mesh = mesh

    @classmethod
    def as_published(cls, **options: Any) -> Self:
        """The paper's algorithm: chromosomes of rows, five EM steps, ``E - ln k``, and k from 2."""
        paper: dict[str, Any] = {
            "algorithm": "published",
            "criterion": "log_k",
            "covariance_type": "full",
            "min_components": 2,
        }
        return cls(**(paper | options))

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Search on ``X``, which is ``[rows, columns]`` with NaN in missing cells."""
        least = inputs.check_count("min_components", self.min_components)
        X = validation.for_fitting(self, X, allow_gaps=True)
        data = self._dataset(X, sample_weight, least, "min_components")
        options = driver.Options._make(getattr(self, name) for name in driver.Options._fields)
        fitted = driver.fit(check_random_state(self.random_state), data, options)
        self.__dict__.update(fitted.attributes)
        for doubt in fitted.doubts:
            warnings.warn(doubt, ConvergenceWarning, stacklevel=2)
        self._warn_of_unobserved(data)
        return self
