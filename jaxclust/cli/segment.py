"""``jaxclust segment``."""

from argparse import Namespace
from typing import Any

import numpy as np

import jaxclust
from jaxclust.cli import columns, results, sheet

_CLASSES_SHOWN = 3


def run(options: Namespace) -> None:
    """Find the regions of a file that separate its classes."""
    results.check_targets(options)
    table = sheet.read(options)
    label, y = columns.labels(table, options.label, options.decimal)
    numbers = columns.numeric(table, options, reserved=[label])
    if options.balanced:
        table.notes.append("The regions' rows and shares are weighted so that the classes balance.")
    model = jaxclust.DirectedSegmentation(
        options.min_regions,
        options.max_regions,
        options.disparity,
        options.search,
        options.seed,
        refine=options.refine,
        class_weight="balanced" if options.balanced else None,
        n_trials=options.trials,
    ).fit(numbers.X, y)
    predicted = model.predict(numbers.X)
    if options.output:
        results.write_rows(options.output, table, numbers, results.of_rows(model, numbers.X))
    results.write_model(options.model, model, numbers)
    if options.plot:
        results.write_plot(
            options.plot,
            lambda ax: jaxclust.plot.regions(model, numbers.X, y, names=numbers.names, ax=ax),
            lambda ax: jaxclust.plot.class_mix(model, ax=ax),
        )
    fields = {
        "label": label,
        "classes": model.classes_,
        "n_regions": model.n_regions_,
        "disparity": options.disparity,
        "score": model.score_,
        "training_accuracy": float(np.mean(predicted == y)),
        "table": model.table_,
        "regions": model.describe(numbers.names),
    }
    results.print_summary(options, table, numbers, fields, _describe(fields))


def _describe(fit: dict[str, Any]) -> list[str]:
    lines = [
        f"{fit['n_regions']} regions for the {len(fit['classes'])} classes of {fit['label']}. "
        f"{fit['disparity']} {fit['score']:.4g}; higher is better.",
        f"{fit['training_accuracy']:.1%} of these rows are of their region's main class.",
    ]
    for region in fit["regions"]:
        shares = sorted(region["classes"].items(), key=lambda pair: -pair[1])
        mix = [f"{share:.0%} {name}" for name, share in shares[:_CLASSES_SHOWN] if share]
        if rest := sum(share for _, share in shares[_CLASSES_SHOWN:]):
            mix.append(f"{rest:.0%} others")
        around = "" if region["row"] is None else f", around data row {region['row'] + 1}"
        rows = [
            [name, *(f"{value:.8g}" for value in (centre, *region["range"][name]))]
            for name, centre in region["centroid"].items()
        ]
        lines += [
            "",
            f"Region {region['region']}{around}: {region['size']:.0f} rows, {', '.join(mix)}.",
            *(f"  {line}" for line in results.aligned(["", "centroid", "from", "to"], rows)),
        ]
    return lines
