"""The GAKREM estimator."""

import numbers
import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from jaxclust.core import inputs
from jaxclust.core.status import Status
from jaxclust.estimators import gakrem_loop, shapes, tables
from jaxclust.estimators.mixture_base import MixtureEstimator
from jaxclust.gakrem import criteria, scoring
from jaxclust.gakrem.problem import MAX_GENERATIONS, Design, Settings
from jaxclust.gakrem.search import GakremFit, Scores


class GAKREM(MixtureEstimator):
    """A Gaussian mixture that finds its own number of components and covariance type.

    A population of mixtures evolves by splitting, merging and crossing components. Each child gets
    five EM steps, and more while a logarithmic extrapolation foresees it winning (Nguyen and
    Cios, 2008). The search stops when generations bring nothing, and its finalists are converged.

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
        population_size: The survivors, and the children in each generation. None is 16 on a CPU
            and 256 on an accelerator.
        patience: The generations without progress that end the search. None grows with k.
        max_generations: The search ends after this many, whatever its progress.
        max_time: Seconds after which the best mixture so far is returned, with a warning. The
            clock starts once the first generation is compiled.
        progress: Whether to show a progress bar. None shows one for long fits on a terminal.
        random_state: None, an int or a NumPy ``RandomState``.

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
            ``covariance_type``, ``n_components``, ``score`` and ``log_likelihood``.
        history_: The leader after each generation, in the same columns.
        n_iter_: The number of generations.
        max_components_: The top of the range that was searched.
        population_size_: The population size that was used.

    Example:
        >>> from jaxclust import GAKREM, datasets
        >>> X = datasets.load_faithful()
        >>> model = GAKREM(covariance_type="full", random_state=0).fit(X)
        >>> model.n_components_, round(model.bic(X), 1)
        (2, 2322.2)
    """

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
        max_generations: int = MAX_GENERATIONS,
        max_time: float | None = None,
        progress: bool | None = None,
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
        self.max_time = max_time
        self.progress = progress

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
        cap = self.max_components
        cap = None if cap is None else inputs.check_count("max_components", cap, least)
        if self.max_time is not None and not (
            isinstance(self.max_time, numbers.Real) and self.max_time > 0
        ):
            raise ValueError(
                f"max_time must be a positive number of seconds, not {self.max_time!r}."
            )
        X = tables.validate(self, X, reset=True, allow_gaps=True)
        weights = tables.validate_weights(sample_weight, len(X), least, "min_components")
        n_rows = int(np.count_nonzero(weights))
        top = gakrem_loop.first_range(least, cap, n_rows)
        design = Design.checked(
            gakrem_loop.slots_for(top, cap),
            X.shape[1],
            self.covariance_type,
            self.criterion,
            self.population_size,
            self.algorithm,
            self.max_generations,
        )
        table = tables.for_fitting(X, weights)
        outcome = gakrem_loop.run(
            tables.make_key(self.random_state),
            table,
            design,
            Settings.checked(least, top, self.patience),
            cap=cap,
            max_time=self.max_time,
            progress=self.progress,
        )
        if outcome.fit.status in (Status.COLLAPSED, Status.NOT_FINITE):
            raise ValueError(
                f"No mixture of {least} or more components has a finite score without collapsing. "
                "X may have too few distinct rows for min_components, or the criterion may be NaN."
            )
        self._describe(outcome.fit, table, design, weights.sum())
        self.max_components_ = outcome.max_components
        self.population_size_ = design.population_size
        self.labels_ = self._labels(X, outcome.n_slots)
        self._warn(outcome.ran_out_of_time)
        return self

    def _describe(
        self, fit: GakremFit, table: tables.Padded, design: Design, total_weight: Any
    ) -> None:
        """Set the attributes, in float64 and in the user's units."""
        k, d = int(fit.n_components), len(table.origin)
        weights, means, covariances = tables.to_users([part[:k] for part in fit.mixture], table)
        self.n_components_ = k
        self.covariance_type_ = design.names[int(fit.model)]
        self.weights_ = weights
        self.means_ = means
        self.covariances_ = shapes.to_public(covariances, "full")
        self.converged_ = bool(fit.status == Status.CONVERGED)
        self.n_iter_ = int(fit.n_generations)

        def columns(scores: Scores) -> dict[str, np.ndarray]:
            _, likelihood, uncertainty, k, model = (a[scores.n_components > 0] for a in scores)
            likelihood = likelihood.astype(np.float64) - table.log_volume
            records = scoring.Record(likelihood, uncertainty.astype(np.float64), k, model)
            summary = scoring.summarise(records, design.names, d, total_weight)
            return {
                "covariance_type": np.array(design.names)[model],
                "n_components": k.astype(np.int64),
                "score": np.asarray(design.criterion(summary), np.float64),
                "log_likelihood": likelihood,
            }

        self.scores_ = columns(fit.table)
        self.history_ = columns(fit.history)
        self.log_likelihood_ = float(self.history_["log_likelihood"][-1])
        self.criterion_ = float(self.history_["score"][-1])

    def _warn(self, ran_out_of_time: bool) -> None:
        doubts = []
        if ran_out_of_time or self.n_iter_ > self.max_generations:
            limit = "max_time" if ran_out_of_time else "max_generations"
            doubts.append(
                f"The search stopped at {limit}={getattr(self, limit)}; raise it to go on."
            )
        elif not self.converged_:
            doubts.append("EM had not converged for the best mixture.")
        if self.n_components_ == self.max_components != self.min_components:
            doubts.append(
                f"The best k is max_components={self.max_components}, so the data may hold more "
                "clusters. Raise the cap, or remove it."
            )
        for doubt in doubts:
            warnings.warn(doubt, ConvergenceWarning, stacklevel=3)
