"""Turning a sheet's cells into numeric columns. None is dropped without a word."""

from argparse import Namespace
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from jaxclust.cli.sheet import MISSING, Sheet

_TEXT = "replace(trim(cell, ' \t\u00a0'), '\u2212', '-')"
IS_MISSING = f"coalesce(lower({_TEXT}) IN {MISSING}, true)"
_GROUPED = r"[-+]?[1-9]\d{0,2}([, \x{a0}\x{202f}]\d{3})+(\.\d*)?"
_WITH_UNIT = r"[<>~$€£¥(]? ?[-+]?[\d.,]*\d ?[^\d]{0,12}"
_FEW_ROWS = 5
_NO_LABEL = tuple(word for word in MISSING if word not in ("none", "-", "--"))
_ROW_NUMBER_NAMES = ("id", "index", "row", "rownames", "unnamed: 0", "__index_level_0__")


class Numbers(NamedTuple):
    """The columns that a command works on, and why each of the others was skipped."""

    X: np.ndarray
    names: list[str]
    skipped: dict[str, str]
    decimal: str


def _parse(sheet: Sheet, name: str, decimal: str) -> np.ndarray:
    """A column's numbers under one decimal mark, with NaN wherever there is none."""
    text = _TEXT if decimal == "point" else f"translate({_TEXT}, ',.', '.,')"
    ungrouped = f"regexp_replace({text}, '[^-.0-9]', '', 'g')::DOUBLE"
    number = f"""coalesce(
        CASE WHEN NOT contains(cell, '_') THEN TRY_CAST({text} AS DOUBLE) END,
        CASE WHEN regexp_full_match({text}, '{_GROUPED}') THEN {ungrouped} END,
        'NaN'::DOUBLE)"""
    return np.asarray(sheet.evaluate(name, number))


def _where(sheet: Sheet, name: str, flags: np.ndarray) -> str:
    row = int(np.argmax(flags))
    cell = sheet.evaluate(name, "coalesce(cell, '')")[row]
    return f"{cell!r} in column {name!r}, data row {row + 1},"


def _find_decimal(sheet: Sheet, names: list[str]) -> str:
    """The decimal mark that reads more cells. If both read all, but not alike, the user says."""
    commas = {name: sheet.evaluate(name, "coalesce(contains(cell, ','), false)") for name in names}
    if not any(flags.any() for flags in commas.values()):
        return "point"
    lead, doubtful = 0, None
    for name in names:
        with_point, with_comma = (np.isfinite(_parse(sheet, name, d)) for d in ("point", "comma"))
        lead += int(with_comma.sum()) - int(with_point.sum())
        if (either_way := with_point & with_comma & commas[name]).any():
            doubtful = doubtful or _where(sheet, name, either_way)
    if lead == 0 and doubtful:
        raise ValueError(
            f"The comma of {doubtful} could mark decimals or thousands. "
            "Pass --decimal comma or --decimal point."
        )
    return "comma" if lead > 0 else "point"


def _numbers_rows(name: str, values: np.ndarray) -> bool:
    steps = np.diff(values)
    is_counting = len(values) > 3 and values[0] in (0, 1) and bool(np.all(steps == 1))
    is_key = bool(np.all(values % 1 == 0)) and len(np.unique(values)) == len(values)
    return is_counting or (is_key and name.lower() in _ROW_NUMBER_NAMES)


def _reason_to_skip(sheet: Sheet, name: str, values: np.ndarray, is_chosen: bool) -> str | None:
    """Why a column is left out, if it is. One that is nearly numeric stops the run instead."""
    unread = ~np.isfinite(values)
    if not unread.any():
        return "row numbers" if not is_chosen and _numbers_rows(name, values) else None
    missing = sheet.evaluate(name, IS_MISSING)
    stray = unread & ~missing
    if not is_chosen:
        if missing.all():
            return "empty"
        if (
            sheet.evaluate(
                name, r"coalesce(regexp_full_match(cell, '[\d.]+[;\t ][-\d.;\t ]+'), false)"
            ).mean()
            > 0.9
        ):
            raise ValueError(
                f"{_where(sheet, name, stray)} looks like several cells. "
                "Pass --delimiter, or --ignore the column."
            )
        with_unit = sheet.evaluate(
            name, f"coalesce(regexp_full_match({_TEXT}, '{_WITH_UNIT}'), false)"
        )
        if np.sum(~unread | (stray & with_unit)) < np.sum(stray & ~with_unit):
            return "text"
    if stray.any():
        raise ValueError(
            f"{_where(sheet, name, stray)} is not a finite number. "
            "Correct it, or --ignore the column."
        )
    return None


def _check_gaps(sheet: Sheet, X: np.ndarray, names: list[str], allow_gaps: bool) -> None:
    gaps = np.isnan(X)
    if (is_blank := gaps.all(axis=1)).any():
        raise ValueError(
            f"Data row {np.argmax(is_blank) + 1} has no number in any of {', '.join(names)}. "
            "Fill it, or remove it."
        )
    if gaps.any() and not allow_gaps:
        column = int(np.argmax(gaps.any(axis=0)))
        raise ValueError(
            f"{_where(sheet, names[column], gaps[:, column])} is a missing value. "
            "Fill it, or --ignore the column."
        )


def _check_total(X: np.ndarray) -> None:
    """A row of totals would pass for an outlier."""
    sums = np.nansum(X[:-1], axis=0)
    is_sum = np.isclose(X[-1], sums, rtol=1e-4, atol=0) | np.isnan(X[-1])
    if len(X) > _FEW_ROWS and is_sum.all() and np.nansum(np.abs(X[-1])) > 0:
        raise ValueError(f"Data row {len(X)} holds the sums of the rows above it. Remove it.")


def numeric(
    sheet: Sheet, options: Namespace, reserved: Collection[str] = (), allow_gaps: bool = False
) -> Numbers:
    """The columns that the options choose, or else all the numeric ones that are not reserved."""
    chosen, ignored = sheet.find(options.columns), sheet.find(options.ignore)
    free = [name for name in sheet.names if name not in reserved]
    offered = [name for name in chosen or free if name in free and name not in ignored]
    skipped = {name: "by request" for name in free if name not in offered}
    decimal = options.decimal or _find_decimal(sheet, offered)
    used = {}
    for name in offered:
        values = _parse(sheet, name, decimal)
        if reason := _reason_to_skip(sheet, name, values, bool(chosen)):
            skipped[name] = reason
        else:
            used[name] = values
    if not used:
        raise ValueError(f"No numeric column is left to use. Skipped: {list_skipped(skipped)}.")
    X = np.column_stack(list(used.values()))
    _check_gaps(sheet, X, list(used), allow_gaps)
    _check_total(X)
    return Numbers(X, list(used), skipped, decimal)


def labels(sheet: Sheet, wanted: str) -> tuple[str, np.ndarray]:
    """The name of the column of classes, and its cells as text."""
    name, *others = sheet.find([wanted])
    if others:
        raise ValueError("--label takes one column.")
    cells = np.asarray(sheet.evaluate(name, "coalesce(trim(cell), '')")).astype(str)
    if (is_missing := sheet.evaluate(name, f"coalesce(lower({_TEXT}) IN {_NO_LABEL}, true)")).any():
        raise ValueError(
            f"{_where(sheet, name, is_missing)} is a missing label. Fill it, or remove the row. "
            "If it is a class, rename it."
        )
    values = _parse(sheet, name, _find_decimal(sheet, [name]))
    if np.isfinite(values).all() and (values % 1).any():
        raise ValueError(f"Column {name!r} is continuous, and regions separate classes.")
    return name, cells


def list_skipped(skipped: dict[str, str]) -> str:
    """The skipped columns with their reasons, in words."""
    return ", ".join(f"{name} ({reason})" for name, reason in skipped.items()) or "none"
