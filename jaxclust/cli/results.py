"""What every command gives back: a summary, the rows with new columns, and a picture."""

import contextlib
import copy
import csv
import json
import re
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from jaxclust.cli import compression
from jaxclust.cli.columns import Numbers, list_columns
from jaxclust.cli.sheet import ARRAYS, WORKBOOKS, Sheet, distinct
from jaxclust.storage import atomically

_BATCH_ROWS = 2**16
_PICTURES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
_FORMULA = re.compile(r"[=@\t\r]|[-+](?![\d.]+([eE][-+]?\d+)?$)")


def check_targets(options: Namespace) -> None:
    """Refuse, before any work, a result that could not be written or would replace the input."""
    if options.plot and options.plot.suffix.lower() not in _PICTURES:
        raise ValueError(f"--plot must end in one of {', '.join(_PICTURES)}.")
    if options.output and compression.content_suffix(options.output) in (*WORKBOOKS, *ARRAYS):
        raise ValueError("--output is written as text: end its name in .csv or .tsv.")
    if options.output:
        compression.check(options.output)
    taken = [Path("/dev/stdin" if options.file == "-" else options.file)]
    taken += [options.stored] if "stored" in options else []
    for target in filter(None, (options.output, options.model, options.plot)):
        if not target.parent.is_dir() or (target.exists() and not target.is_file()):
            raise ValueError(f"Cannot write {target}: it is not a file in an existing folder.")
        for other in taken:
            exist = target.exists() and other.exists()
            if target.samefile(other) if exist else target.resolve() == other.resolve():
                raise ValueError(f"Writing {target} would replace {other}. Choose another name.")
        taken.append(target)


def _inert(text: str | None) -> str | None:
    """Text that a spreadsheet will not run."""
    return f"'{text}" if text and _FORMULA.match(text) else text


def of_rows(model: Any, X: np.ndarray) -> dict[str, np.ndarray]:
    """The columns that a model adds."""
    added = (
        {"region": model.apply(X), "predicted": model.predict(X)}
        if hasattr(model, "apply")
        else {"cluster": model.predict(X)}
    )
    if hasattr(model, "predict_proba"):
        added["probability"] = model.predict_proba(X).max(axis=1)
    return added


def write_model(target: Path | None, model: Any, numbers: Numbers) -> None:
    """Store a model with its columns' names, if that was asked for."""
    if target:
        named = copy.copy(model)
        named.feature_names_in_ = np.array(numbers.names, object)
        named.save(target)


@contextlib.contextmanager
def _opened(target: Path | None) -> Iterator[TextIO]:
    if target is None:
        yield sys.stdout
        return
    opener = compression.opener(target)
    with atomically(target) as draft, opener(draft, "wt", encoding="utf-8", newline="") as file:
        yield file


def write_rows(
    target: Path | None, sheet: Sheet, numbers: Numbers, added: dict[str, np.ndarray]
) -> None:
    """Write the input rows as they were typed, each followed by its results. None prints them."""
    mark, delimiter = (",", ";") if numbers.decimal == "comma" else (".", ",")

    def texts(values: np.ndarray) -> list[Any]:
        if values.dtype.kind == "f":
            return [f"{value:.6g}".replace(".", mark) for value in values.tolist()]
        return [_inert(str(value)) for value in values.tolist()]

    def copied(row: Sequence[str | None]) -> Any:
        return row if sheet.delimiter else map(_inert, row)

    with _opened(target) as file:
        is_tabbed = target and compression.content_suffix(target) == ".tsv"
        ending = "\r\n" if target else "\n"
        writer = csv.writer(file, delimiter="\t" if is_tabbed else delimiter, lineterminator=ending)
        writer.writerow(copied(distinct([*sheet.names, *added])))
        for start in range(0, sheet.n_rows, _BATCH_ROWS):
            results = zip(
                *(texts(a[start : start + _BATCH_ROWS]) for a in added.values()), strict=True
            )
            pairs = zip(sheet.cells.limit(_BATCH_ROWS, start).fetchall(), results, strict=True)
            writer.writerows([*copied(row), *result] for row, result in pairs)


def write_plot(target: Path, *panels: Callable[[Any], Any]) -> None:
    """Save a figure with one axes for each function."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6 * len(panels), 4.8), layout="constrained")
    for panel, ax in zip(panels, figure.subplots(1, len(panels), squeeze=False)[0], strict=True):
        panel(ax)
    with atomically(target) as draft:
        figure.savefig(draft, dpi=130)


def aligned(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """The lines of a small table."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    return ["  ".join(map(str.rjust, row, widths)) for row in (header, *rows)]


def print_summary(
    options: Namespace,
    sheet: Sheet,
    numbers: Numbers,
    fields: dict[str, Any],
    lines: list[str],
    file: TextIO | None = None,
) -> None:
    """Print what was read, then a command's ``fields`` as JSON or its ``lines`` as text."""
    notes, gaps = list(sheet.notes), np.isnan(numbers.X)
    if numbers.units:
        notes.append(f"Units: {list_columns(numbers.units)}.")
    if n_gaps := gaps.sum():
        notes.append(f"Missing cells: {n_gaps}. Their rows are judged by the other cells.")
    if n_blank := gaps.all(axis=1).sum():
        notes.append(f"Rows without any number: {n_blank}. They join the largest cluster.")
    if options.json:
        read = {"n_rows": sheet.n_rows, "columns": numbers.names, "skipped": numbers.skipped}
        print(json.dumps(read | {"notes": notes} | fields, default=lambda array: array.tolist()))
        return
    head = [f"{sheet.n_rows} rows. Columns used: {', '.join(numbers.names)}."]
    head += [f"Columns skipped: {list_columns(numbers.skipped)}."] * bool(numbers.skipped)
    print(*head, *notes, "", *lines, sep="\n", file=file)
