"""The GAKREM estimator."""

import numbers
import warnings
from collections.abc import Sequence
from typing import Any, Self

import jax
import numpy as np
from sklearn.exceptions import ConvergenceWarning

from jaxclust.core import inputs, memory, tiling
from jaxclust.core.status import Status
from jaxclust.estimators import gakrem_loop, gakrem_stages, shapes
from jaxclust.estimators.checkpoints import Checkpoint
from jaxclust.estimators.mixture_base import MixtureEstimator
from jaxclust.estimators.rows import sources, tables
from jaxclust.gakrem import criteria, scoring
from jaxclust.gakrem.problem import MAX_GENERATIONS, Design
from jaxclust.mixture import limits, models


def _aligned(names: Sequence[str]) -> tuple[str, ...]:
    """The models that are like these, but lie along the columns' axes."""
    aligned = tuple(dict.fromkeys(models.ALIASES.get(name, name)[:2] + "I" for name in names))
    warnings.warn(
        f"X has too few rows for {', '.join(names)} covariances on its columns, so the search "
        f"uses {', '.join(aligned)}, without correlations.",
        stacklevel=4,
    )
    return aligned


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

    def _options(self, X: sources.Rows, weights: np.ndarray, least: int) -> gakrem_loop.Options:
        cap, max_time, mesh = self.max_components, self.max_time, self._mesh_for(X)
        cap = None if cap is None else inputs.check_count("max_components", cap, least)
        if max_time is not None and not (isinstance(max_time, numbers.Real) and max_time > 0):
            raise ValueError(f"max_time must be a positive number of seconds, not {max_time!r}.")
        if max_time is not None and mesh is not None and mesh.is_multi_process:
            raise ValueError("Several hosts cannot share max_time. Use max_generations.")
        n_rows, d = int(np.count_nonzero(weights)), X.shape[1]
        if self.criterion in ("bic", "icl", "aic") and weights.sum() < min(n_rows, 3):
            raise ValueError(
                f"sample_weight sums to {weights.sum():g}, which {self.criterion} would take "
                "for the number of rows. Scale the weights to a mean of 1."
            )
        names = models.check_names(self.covariance_type, d)
        if d > 1 and max(n_rows, weights.sum()) < limits.rows_needed(models.MODELS["full"], d):
            # No model off the columns' axes could win, and they are by far the slowest.
            names = tuple(name for name in names if models.axis_aligned([name])) or _aligned(names)
        top = gakrem_loop.first_range(least, cap, n_rows)
        design = Design.checked(
            gakrem_loop.slots_for(top, cap),
            d,
            names,
            self.criterion,
            self.population_size,
            self.algorithm,
            self.max_generations,
        )
        remedy = "Use fewer columns, or GaussianMixture with covariance_type='diag'."
        memory.check(16 * least * d**2, f"covariances_ on {d:,} columns", remedy, on_host=True)
        return gakrem_loop.Options(design, least, top, cap, self.patience, max_time, mesh)

    def _checkpoint(
        self, X: sources.Rows, weights: np.ndarray, options: gakrem_loop.Options
    ) -> Checkpoint | None:
        if self.checkpoint is None:
            return None
        settings = self.get_params(deep=False) | {
            "population_size": options.design.population_size,
            "samples": gakrem_stages.sample_sizes(X, int(np.count_nonzero(weights)), options),
        }
        for name in ("checkpoint", "max_time", "mesh", "progress"):
            del settings[name]
        writes = (
            options.mesh is None or options.mesh.devices[0].process_index == jax.process_index()
        )
        return Checkpoint(self.checkpoint, X, weights, settings, writes)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Search on ``X``, which is ``[rows, columns]`` with NaN in missing cells."""
        least = inputs.check_count("min_components", self.min_components)
        X = sources.for_fitting(self, X, allow_gaps=True)
        weights = sources.validate_weights(sample_weight, len(X), least, "min_components")
        options = self._options(X, weights, least)
        with self._precision_for(X, weights, not options.design.is_diagonal):
            key = tables.make_key(self.random_state, options.mesh)
            checkpoint = self._checkpoint(X, weights, options)
            outcome = gakrem_stages.run(key, X, weights, options, checkpoint, self.progress)
        if not outcome.result.is_usable:
            n_distinct = sources.count_distinct(X, weights, least)
            raise ValueError(
                f"X has {n_distinct} distinct rows, fewer than min_components={least}."
                if n_distinct < least
                else f"No mixture of {least} or more components has a finite score without "
                "collapsing. X may have too few distinct rows, or the criterion may be NaN."
            )
        self._describe(outcome.result, outcome.scorer)
        self.max_components_ = outcome.max_components
        self.population_size_ = options.design.population_size
        self.labels_ = self._labels(X, np.int32 if sources.is_streamed(X) else None)
        self._warn(outcome.ran_out_of_time)
        self._warn_of_unobserved(X, weights)
        return self

    def _describe(self, result: gakrem_loop.Result, scorer: scoring.Scorer) -> None:
        self.weights_, self.means_, covariances = result.mixture
        self.n_components_, winner = len(self.means_), tiling.take(result.history, slice(-1, None))
        self.covariance_type_ = scorer.names[winner.model[0]]
        self.covariances_ = shapes.to_public(covariances, "full")
        self.converged_ = result.status == Status.CONVERGED
        self.n_iter_ = len(result.history.model)

        def columns(records: scoring.Record) -> dict[str, np.ndarray]:
            return {
                "covariance_type": np.array(scorer.names)[records.model],
                "n_components": records.n_components.astype(np.int64),
                "score": np.asarray(scorer.reported(records, winner), np.float64),
                "log_likelihood": records.log_likelihood,
            }

        self.scores_ = columns(result.table)
        self.history_ = columns(result.history)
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
