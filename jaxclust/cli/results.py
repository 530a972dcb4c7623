"""What every command gives back: a summary, the rows with new columns, and a picture."""

import csv
import json
import re
from argparse import Namespace
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxclust.cli.columns import Numbers, list_skipped
from jaxclust.cli.sheet import Sheet, distinct
from jaxclust.storage import atomically

_BATCH_ROWS = 2**16
_PICTURES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
_FORMULA = re.compile(r"[=@\t\r]|[-+](?![\d.]+([eE][-+]?\d+)?$)")


def check_targets(options: Namespace) -> None:
    """Refuse, before any work, a result that could not be written or would replace the input."""
    if options.plot and options.plot.suffix.lower() not in _PICTURES:
        raise ValueError(f"--plot must end in one of {', '.join(_PICTURES)}.")
    taken = [Path(options.file)]
    for target in filter(None, (options.output, options.plot)):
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


def write_rows(target: Path, sheet: Sheet, numbers: Numbers, added: dict[str, np.ndarray]) -> None:
    """Write the input rows as they were typed, each followed by its results."""
    mark, delimiter = (",", ";") if numbers.decimal == "comma" else (".", ",")

    def texts(values: np.ndarray) -> list[Any]:
        if values.dtype.kind == "f":
            return [f"{value:.6g}".replace(".", mark) for value in values.tolist()]
        return [_inert(str(value)) for value in values.tolist()]

    def copied(row: Sequence[str | None]) -> Any:
        return row if sheet.is_text else map(_inert, row)

    with atomically(target) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter="\t" if target.suffix == ".tsv" else delimiter)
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
    options: Namespace, sheet: Sheet, numbers: Numbers, fields: dict[str, Any], lines: list[str]
) -> None:
    """Print what was read, then a command's ``fields`` as JSON or its ``lines`` as text."""
    if options.json:
        read = {"n_rows": sheet.n_rows, "columns": numbers.names, "skipped": numbers.skipped}
        summary = read | {"notes": sheet.notes} | fields
        print(json.dumps(summary, default=lambda array: array.tolist()))
        return
    print(f"{sheet.n_rows} rows. Columns used: {', '.join(numbers.names)}.")
    if numbers.skipped:
        print(f"Columns skipped: {list_skipped(numbers.skipped)}.")
    print(*sheet.notes, "", *lines, sep="\n")
