"""Choosing the columns that a command works on. None is dropped without a word."""

from argparse import Namespace
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from jaxclust.cli import bookkeeping, parsing
from jaxclust.cli.notation import MISSING
from jaxclust.cli.sheet import Sheet

_FEW_ROWS = 5
_NO_LABEL = tuple(word for word in MISSING if word not in ("none", "-", "--"))


class Numbers(NamedTuple):
    """The columns that a command works on, their units, and why each other one was skipped."""

    X: np.ndarray
    names: list[str]
    units: dict[str, str]
    skipped: dict[str, str]
    decimal: str


def _reason_to_skip(sheet: Sheet, name: str, column: parsing.Column) -> str | None:
    """Why a column is left out when the user has not named it, if it is."""
    if column.is_missing.all():
        return "empty"
    if name in sheet.unnamed and column.is_missing.mean() > 0.5:
        return "notes"
    if not column.is_numeric:
        return "text"
    values = column.values[np.isfinite(column.values)]
    return None if column.unit else bookkeeping.identifies_rows(sheet, name, values)


def _check_strays(sheet: Sheet, name: str, column: parsing.Column, decimal: str) -> None:
    if not column.is_stray.any():
        return
    where = sheet.locate(name, column.is_stray)
    other = "comma" if decimal == "point" else "point"
    if not parsing.parse(sheet, name, other).is_stray[np.argmax(column.is_stray)]:
        raise ValueError(
            f"{where} is not a number with a decimal {decimal}. "
            f"Correct it, pass --decimal {other}, or --ignore the column."
        )
    unit = f" in {column.unit}" if column.unit else ""
    raise ValueError(f"{where} is not a finite number{unit}. Correct it, or --ignore the column.")


def _check_gaps(sheet: Sheet, X: np.ndarray, names: list[str]) -> None:
    if (gaps := np.isnan(X)).any():
        column = int(np.argmax(gaps.any(axis=0)))
        raise ValueError(
            f"{sheet.locate(names[column], gaps[:, column])} is a missing value. "
            "Fill it, or --ignore the column."
        )


def _check_total(X: np.ndarray) -> None:
    """A row of totals would pass for an outlier. Only footnotes can come after it."""
    last = len(X) - 1 - int(np.argmin(np.isnan(X[::-1]).all(axis=1)))
    sums = np.nansum(X[:last], axis=0)
    is_sum = np.isclose(X[last], sums, rtol=1e-4, atol=0) | np.isnan(X[last])
    if last >= _FEW_ROWS and is_sum.all() and np.nansum(np.abs(X[last])) > 0:
        raise ValueError(f"Data row {last + 1} holds the sums of the rows above it. Remove it.")


def numeric(
    sheet: Sheet, options: Namespace, reserved: Collection[str] = (), allow_gaps: bool = False
) -> Numbers:
    """The columns that the options choose, or else all the numeric ones that are not reserved."""
    chosen, ignored = sheet.find(options.columns), sheet.find(options.ignore)
    free = [name for name in sheet.names if name not in reserved]
    offered = [name for name in chosen or free if name in free and name not in ignored]
    skipped = {name: "by request" for name in free if name not in offered}
    decimal = options.decimal or parsing.find_decimal(sheet, offered)
    earlier = [] if chosen else bookkeeping.earlier_results(sheet)
    used, units = {}, {}
    for name in offered:
        if name in earlier:
            skipped[name] = "earlier result"
            continue
        column = parsing.parse(sheet, name, decimal)
        if not chosen and (reason := _reason_to_skip(sheet, name, column)):
            skipped[name] = reason
            continue
        _check_strays(sheet, name, column, decimal)
        used[name] = column.values
        if column.unit:
            units[name] = column.unit
    if not used:
        advice = " If a row holds several cells, pass --delimiter." * (len(sheet.names) == 1)
        raise ValueError(
            f"No numeric column is left to use. Skipped: {list_columns(skipped)}.{advice}"
        )
    X = np.column_stack(list(used.values()))
    if not allow_gaps:
        _check_gaps(sheet, X, list(used))
    _check_total(X)
    return Numbers(X, list(used), units, skipped, decimal)


def labels(sheet: Sheet, wanted: str, decimal: str | None) -> tuple[str, np.ndarray]:
    """The name of the column of classes, and its cells as text."""
    name, *others = sheet.find([wanted])
    if others:
        raise ValueError("--label takes one column.")
    cells = np.asarray(sheet.evaluate(name, "coalesce(trim(cell), '')")).astype(str)
    if (is_missing := parsing.find_missing(sheet, name, _NO_LABEL)).any():
        raise ValueError(
            f"{sheet.locate(name, is_missing)} is a missing label. Fill it, or remove the row. "
            "If it is a class, rename it."
        )
    column = parsing.parse(sheet, name, decimal or parsing.find_decimal(sheet, [name]))
    if not column.unit and np.isfinite(column.values).all() and (column.values % 1).any():
        raise ValueError(f"Column {name!r} is continuous, and regions separate classes.")
    return name, cells


def list_columns(remarks: dict[str, str]) -> str:
    """Columns with a remark on each, in words."""
    return ", ".join(f"{name} ({remark})" for name, remark in remarks.items()) or "none"
