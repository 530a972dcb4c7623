"""``jaxclust cluster``."""

import math
import warnings
from argparse import Namespace
from typing import Any

import numpy as np

import jaxclust
from jaxclust.cli import columns, results, sheet
from jaxclust.core import inputs
from jaxclust.data import sources
from jaxclust.data.dataset import Dataset
from jaxclust.gakrem import driver
from jaxclust.mixture.covariance.models import NAMES

_RUNNERS_UP = 3


def run(options: Namespace) -> None:
    """Cluster a file with GAKREM. Only a model's file and a plot wait for scikit-learn's import."""
    results.check_targets(options)
    table = sheet.read(options)
    numbers = columns.numeric(table, options, allow_gaps=True)
    types = options.covariance_type
    least = inputs.check_count("min_components", options.min_components)
    search = driver.Options(
        least,
        options.max_components,
        types.split(",") if "," in types else types,
        options.criterion,
        options.seed,
        max_time=options.max_time,
    )
    data = Dataset(
        numbers.X, sources.validate_weights(None, len(numbers.X), least, "min_components")
    )
    sources.has_gaps(data.X)
    fit, predictions, doubts = driver.fit(np.random.RandomState(options.seed), data, search)
    for doubt in filter(
        None, [*doubts, predictions.note_on_unobserved(data.shares, numbers.names)]
    ):
        warnings.warn(doubt, stacklevel=1)
    if options.output:
        added = {
            "cluster": fit["labels_"],
            "probability": predictions.responsibilities().max(axis=1),
        }
        results.write_rows(options.output, table, numbers, added)
    if options.model or options.plot:
        model = jaxclust.GAKREM(**search._asdict())
        model.__dict__.update(fit, n_features_in_=len(numbers.names))
        results.write_model(options.model, model, numbers)
    if options.plot:
        results.write_plot(
            options.plot,
            lambda ax: jaxclust.plot.clusters(model, numbers.X, names=numbers.names, ax=ax),
            lambda ax: jaxclust.plot.scores(model, ax=ax),
        )
    fields = {
        "n_components": fit["n_components_"],
        "covariance_type": fit["covariance_type_"],
        "criterion": options.criterion,
        "score": fit["criterion_"],
        "log_likelihood": fit["log_likelihood_"],
        "converged": fit["converged_"],
        "sizes": np.bincount(fit["labels_"], minlength=fit["n_components_"]),
    } | {name: fit[f"{name}_"] for name in ("weights", "means", "covariances", "scores")}
    results.print_summary(
        options, table, numbers, fields, _describe(fields, numbers, fit["labels_"])
    )


def _with_spread(values: np.ndarray) -> str:
    """The mean of some cells, to the third digit of their standard deviation."""
    if not len(values := values[~np.isnan(values)]):
        return "none"
    if not np.ptp(values):
        return f"{values[0]:.10g} ± 0"
    # Squares of very large or small numbers would overflow or vanish.
    mean, unit = values.mean(), np.ptp(values)
    spread = unit * np.std((values - mean) / unit)
    places = 2 - math.floor(math.log10(spread))
    if places > 8 or places < -6:
        return f"{mean:.7g} ± {spread:.2g}"
    return f"{mean:.{max(places, 0)}f} ± {spread:.{max(places, 0)}f}"


def _meaning(name: str) -> str:
    """A model's three letters, in words."""
    if name not in NAMES:
        return ""
    kinds = {"E": "equal", "V": "varying"}
    shape = "round" if name[1] == "I" else f"{kinds[name[1]]} shape"
    axes = "along the columns" if name[2] == "I" else f"{kinds[name[2]]} orientation"
    return f" ({', '.join([f'{kinds[name[0]]} volume', shape, axes][: 3 - (name[1] == 'I')])})"


def _describe(fit: dict[str, Any], numbers: columns.Numbers, labels: np.ndarray) -> list[str]:
    k, criterion, scores = fit["n_components"], fit["criterion"].upper(), fit["scores"]
    places = 4 if criterion == "LOG_K" else 1
    rows = [
        [
            str(j),
            str(fit["sizes"][j]),
            f"{fit['weights'][j]:.1%}",
            *map(_with_spread, numbers.X[labels == j].T),
        ]
        for j in range(k)
    ]
    others = [
        f"k = {scores['n_components'][i]} {scores['covariance_type'][i]} "
        f"({scores['score'][i] - fit['score']:+.{places}f})"
        for i in np.argsort(scores["score"])
        if (scores["n_components"][i], scores["covariance_type"][i]) != (k, fit["covariance_type"])
    ][:_RUNNERS_UP]
    return [
        f"{k} cluster{'s' * (k != 1)} with {fit['covariance_type']} covariances"
        f"{_meaning(fit['covariance_type'])}.",
        f"{criterion} {fit['score']:.{places}f}; lower is better.",
        "",
        *results.aligned(["cluster", "rows", "weight", *numbers.names], rows),
        "",
        "Each column shows the mean ± standard deviation of the cluster's rows.",
        *([f"Next best: {', '.join(others)}."] if others else []),
    ]
