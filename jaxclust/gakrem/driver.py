"""GAKREM on a user's rows, for the estimator and the command: options in, and a description out."""

import numbers
import warnings
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from jaxclust.core import inputs, memory, sampling, tiling
from jaxclust.core.status import Status
from jaxclust.data import precision, sources
from jaxclust.data.checkpoints import Checkpoint
from jaxclust.data.dataset import Dataset
from jaxclust.gakrem import criteria, search, stages, tuning
from jaxclust.gakrem.clock import Clock
from jaxclust.gakrem.generations import Range, Result
from jaxclust.gakrem.problem import GakremConfig
from jaxclust.gakrem.scoring import Record
from jaxclust.mixture import families
from jaxclust.mixture.covariance import models
from jaxclust.mixture.families.base import Family
from jaxclust.mixture.matrices import DENSE
from jaxclust.mixture.parameters import Mixture
from jaxclust.mixture.predictions import Predictions


class Options(NamedTuple):
    """As ``jaxclust.GAKREM`` describes them."""

    min_components: int
    max_components: int | None
    covariance_type: Any
    criterion: Any
    random_state: Any
    algorithm: str = "inherit"
    population_size: int | None = None
    patience: int | None = None
    max_generations: int = tuning.MAX_GENERATIONS
    mutation: Any = None
    max_time: float | None = None
    progress: bool | None = None
    checkpoint: Any = None


class Fitted(NamedTuple):
    """The estimator's fitted attributes, the training rows against them, and any doubts."""

    attributes: dict[str, Any]
    predictions: Predictions
    doubts: list[str]


def _family(options: Options, data: Dataset) -> Family:
    """The models to search. With few rows, none off the columns' axes could win."""
    family = families.to_search(options.covariance_type, d := data.X.shape[1])
    if (
        not family.has_correlations
        or d == 1
        or data.n_rows >= families.of("full").rows_needed(0, d)
    ):
        return family
    if aligned := [name for name in family.names if not families.of(name).has_correlations]:
        return families.of(*aligned)
    aligned = [*dict.fromkeys(models.ALIASES.get(name, name)[:2] + "I" for name in family.names)]
    warnings.warn(
        f"X has too few rows for {', '.join(family.names)} covariances on its columns, so the "
        f"search uses {', '.join(aligned)}, without correlations.",
        stacklevel=5,
    )
    return families.of(*aligned)


def _checked(options: Options, data: Dataset) -> tuple[GakremConfig, Range]:
    least, cap, max_time = options.min_components, options.max_components, options.max_time
    cap = None if cap is None else inputs.check_count("max_components", cap, least)
    if max_time is not None and not (isinstance(max_time, numbers.Real) and max_time > 0):
        raise ValueError(f"max_time must be a positive number of seconds, not {max_time!r}.")
    if max_time is not None and data.mesh is not None and data.mesh.is_multi_process:
        raise ValueError("Several hosts cannot share max_time. Use max_generations.")
    total, d = data.weights.sum(), data.X.shape[1]
    if options.criterion in ("bic", "icl", "aic") and total < min(data.n_present, 3):
        raise ValueError(
            f"sample_weight sums to {total:g}, which {options.criterion} would take "
            "for the number of rows. Scale the weights to a mean of 1."
        )
    searched = Range.first(int(least), cap, data.n_present)
    names = ("criterion", "population_size", "algorithm", "mutation", "max_generations")
    given = (getattr(options, name) for name in names)
    config = search.configure(searched.n_slots, d, _family(options, data), data.backend, *given)
    remedy = "Use fewer columns, or GaussianMixture with covariance_type='diag'."
    memory.check(16 * least * d**2, f"covariances_ on {d:,} columns", remedy)
    return config, searched


def _checkpoint(options: Options, data: Dataset, config: GakremConfig) -> Checkpoint | None:
    if options.checkpoint is None:
        return None
    settings = options._asdict() | {
        "population_size": config.population_size,
        "samples": stages.sample_sizes(data, config, options.min_components),
    }
    # Any mutation can go on from any population.
    for name in ("checkpoint", "max_time", "mutation", "progress"):
        del settings[name]
    scores = criteria.probe_scores(options.criterion) if callable(options.criterion) else None
    return Checkpoint(options.checkpoint, data, settings, scores)


def _attributes(result: Result) -> tuple[Mixture, dict[str, Any]]:
    weights, means, _ = result.mixture
    order, scorer = np.argsort(means[:, 0], kind="stable"), result.scorer
    mixture = tiling.take(result.mixture, order[weights[order] > 0])
    winner, names = tiling.take(result.history, slice(-1, None)), np.array(scorer.family.names)

    def columns(records: Record) -> dict[str, np.ndarray]:
        return {
            "covariance_type": names[records.model],
            "n_components": records.n_components.astype(np.int64),
            "score": np.asarray(scorer.reported(records, winner), np.float64),
            "log_likelihood": records.log_likelihood,
        }

    table = tiling.take(result.table, np.lexsort((result.table.n_components, result.table.model)))
    history, (weights, means, covariances) = columns(result.history), mixture
    return mixture, {
        "weights_": weights,
        "means_": means,
        "covariances_": DENSE.from_diagonal(covariances) if mixture.is_diagonal else covariances,
        "n_components_": len(weights),
        "covariance_type_": str(history["covariance_type"][-1]),
        "converged_": result.status == Status.CONVERGED,
        "n_iter_": len(result.history.model),
        "scores_": columns(table),
        "history_": history,
        "log_likelihood_": float(history["log_likelihood"][-1]),
        "criterion_": float(history["score"][-1]),
    }


def _doubts(options: Options, fitted: dict[str, Any], ran_out_of_time: bool) -> list[str]:
    doubts = []
    if ran_out_of_time or fitted["n_iter_"] > options.max_generations:
        limit = "max_time" if ran_out_of_time else "max_generations"
        doubts.append(
            f"The search stopped at {limit}={getattr(options, limit)}; raise it to go on."
        )
    elif not fitted["converged_"]:
        doubts.append("EM had not converged for the best mixture.")
    if fitted["n_components_"] == options.max_components != options.min_components:
        doubts.append(
            f"The best k is max_components={options.max_components}, so the data may hold more "
            "clusters. Raise the cap, or remove it."
        )
    return doubts


def fit(generator: np.random.RandomState, data: Dataset, options: Options) -> Fitted:
    """Search, in the precision that the rows need."""
    (config, searched), least = _checked(options, data), options.min_components
    needs_float64 = precision.rows_need_float64(
        data.X, data.weights, config.family.has_correlations
    )
    hidden = None if options.progress is None else not options.progress
    look: dict[str, Any] = {"desc": "GAKREM", "unit": " generations", "leave": False}
    with (
        precision.float64(needs_float64),
        tqdm(disable=hidden, delay=int(not options.progress), **look) as bar,
    ):
        key, clock = sampling.make_key(generator, data.mesh), Clock(options.max_time)
        checkpoint = _checkpoint(options, data, config)
        all_stages = stages.Stages(key, data, config, searched, options.patience, clock, checkpoint)
        result = all_stages.run(bar)
    if not result.is_usable:
        n_distinct = sources.count_distinct(data.X, data.weights, least)
        raise ValueError(
            f"X has {n_distinct} distinct rows, fewer than min_components={least}."
            if n_distinct < least
            else f"No mixture of {least} or more components has a finite score without "
            "collapsing. X may have too few distinct rows, or the criterion may be NaN."
        )
    mixture, fitted = _attributes(result)
    if not (family := families.of(fitted["covariance_type_"])).has_correlations:
        mixture = mixture._replace(covariances=mixture.variances)
    predictions = Predictions(family, mixture, data.X, data.mesh, needs_float64)
    fitted |= {
        "max_components_": all_stages.searched.top,
        "population_size_": config.population_size,
        "needs_float64_": needs_float64,
        "labels_": predictions.labels(np.int32 if data.is_streamed else None),
    }
    return Fitted(fitted, predictions, _doubts(options, fitted, clock.has_run_out))
