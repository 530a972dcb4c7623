"""``jaxclust cluster``."""

import math
import re
import warnings
from argparse import Namespace
from typing import Any

import numpy as np

import jaxclust
from jaxclust.cli import columns, results, sheet
from jaxclust.mixture.models import NAMES

_RUNNERS_UP = 3


def run(options: Namespace) -> None:
    """Cluster a file with GAKREM."""
    results.check_targets(options)
    table = sheet.read(options)
    numbers = columns.numeric(table, options, allow_gaps=True)
    types = options.covariance_type
    model = jaxclust.GAKREM(
        options.min_components,
        options.max_components,
        types.split(",") if "," in types else types,
        options.criterion,
        options.seed,
        max_time=options.max_time,
    )
    with warnings.catch_warnings(record=True) as doubts:
        model.fit(numbers.X)
    for doubt in doubts:
        # The estimator knows the columns only by their positions.
        named = re.sub(
            r"(?<=column )\d+", lambda j: repr(numbers.names[int(j[0])]), str(doubt.message)
        )
        warnings.warn(named, doubt.category, stacklevel=1)
    results.store(options, model, table, numbers)
    if options.plot:
        results.write_plot(
            options.plot,
            lambda ax: jaxclust.plot.clusters(model, numbers.X, names=numbers.names, ax=ax),
            lambda ax: jaxclust.plot.scores(model, ax=ax),
        )
    fields = {
        "n_components": model.n_components_,
        "covariance_type": model.covariance_type_,
        "criterion": options.criterion,
        "score": model.criterion_,
        "log_likelihood": model.log_likelihood_,
        "converged": model.converged_,
        "sizes": np.bincount(model.labels_, minlength=model.n_components_),
        "weights": model.weights_,
        "means": model.means_,
        "covariances": model.covariances_,
        "scores": model.scores_,
    }
    results.print_summary(
        options, table, numbers, fields, _describe(fields, numbers, model.labels_)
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
