"""``jaxclust predict``."""

import sys
from argparse import Namespace
from typing import Any

import numpy as np

import jaxclust
from jaxclust.cli import columns, results, sheet


def _matched(model: Any, table: sheet.Sheet, options: Namespace) -> columns.Numbers:
    """The model's columns: by name, or in order where --columns says so or it has no names."""
    names = vars(model).pop("feature_names_in_", None)
    if names is not None and not options.columns:
        if absent := [name for name in names if name not in table.names]:
            raise ValueError(
                f"The model needs the column {absent[0]!r}, and the file has "
                f"{', '.join(table.names)}. "
                f"Rename it, or let --columns name the ones that stand for {', '.join(names)}."
            )
        options.columns = list(names)
    numbers = columns.numeric(table, options, allow_gaps=hasattr(model, "impute"))
    if len(numbers.names) != model.n_features_in_:
        raise ValueError(
            f"The model has {model.n_features_in_} columns, and the file gives "
            f"{len(numbers.names)}: {', '.join(numbers.names)}. Name them in order with --columns."
        )
    if names is None:
        table.notes.append("The model's columns have no names, so they are taken in this order.")
    return numbers._replace(skipped=dict.fromkeys(numbers.skipped, "not in the model"))


def run(options: Namespace) -> None:
    """Apply a stored model to a file."""
    results.check_targets(options)
    model = jaxclust.load(options.stored)
    table = sheet.read(options)
    numbers = _matched(model, table, options)
    added = results.of_rows(model, numbers.X)
    kind, own = next(iter(added.items()))
    sizes = np.bincount(own)
    lines = results.aligned([kind, "rows"], [[str(j), str(size)] for j, size in enumerate(sizes)])
    prints_rows = not (options.output or options.json)
    if options.output or prints_rows:
        results.write_rows(options.output, table, numbers, added)
    fields = {"sizes": sizes} | ({} if options.output else added)
    results.print_summary(
        options, table, numbers, fields, lines, sys.stderr if prints_rows else None
    )
