"""Telling a table's titles and header from its data."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from jaxclust.cli.notation import NUMERIC, kind

_HEAD_ROWS = 100
_YEARS = range(1800, 2101)
# Fewer evenly spaced numbers than this often occur in a row of data.
_LONG_SEQUENCE = 5


class Table(NamedTuple):
    """The header's cells (None without a header), the data rows, and notes for the user."""

    header: list[str] | None
    rows: Iterator[list[str]]
    notes: list[str]


def separate(rows: Iterable[list[str]], has_header: bool | None) -> Table:
    """Skip the empty rows and the titles, and take the header if there is one."""
    filled = (row for row in rows if "".join(row).strip())
    head = list(islice(filled, _HEAD_ROWS))
    if not head:
        return Table(None, filled, [])
    width = max(map(len, head))
    cells = np.array([[c.strip() for c in row] + [""] * (width - len(row)) for row in head], object)
    kinds = np.vectorize(kind, otypes=[object])(cells)
    top = _count_titles(cells, kinds, list(map(len, head)), has_header)
    notes = [f"Skipped the title {next(filter(None, row))!r}." for row in cells[:top]]
    if has_header is None:
        has_header = _has_names(kinds[top:]) or _numbers_are_names(cells[top:], kinds[top:])
    if not has_header:
        notes.append("There is no header, so the columns are numbered.")
        return Table(None, chain(head[top:], filled), notes)
    header = [cell.strip() for cell in head[top]]
    data = chain(head[top + 1 :], filled)
    return Table(header, _unshifted(data, header, kinds[top + 1 :]), notes)


def _mostly(kinds: np.ndarray, *wanted: str) -> np.ndarray:
    """Which columns have these kinds in most of the cells that are not missing."""
    return 2 * np.isin(kinds, wanted).sum(axis=0) > (kinds != "missing").sum(axis=0)


def _has_names(kinds: np.ndarray) -> bool:
    """Whether the first row has words where the others have numbers."""
    first, numeric = kinds[0], _mostly(kinds[1:], *NUMERIC)
    # A name such as "5%" or "10mg" looks like a quantity.
    is_name = (first == "word") | ((first == "quantity") & _mostly(kinds[1:], "number"))
    # Above one column, "Na" is likelier to be a name than a missing value.
    return bool(is_name[numeric].any() or (numeric.sum() < 2 and not np.isin(first, NUMERIC).any()))


def _count_titles(
    cells: np.ndarray, kinds: np.ndarray, lengths: list[int], has_header: bool | None
) -> int:
    """A title starts with words, and ends before the last column that most rows fill."""
    is_filled = cells != ""
    last = max(np.flatnonzero(2 * is_filled.sum(axis=0) >= len(cells)), default=0)
    first_kinds = kinds[np.arange(len(cells)), is_filled.argmax(axis=1)]
    top = int(np.argmin((first_kinds == "word") & ~is_filled[:, last:].any(axis=1)))
    if not top or _has_names(kinds[top:]):
        return top
    # A header that leaves a full column of notes unnamed also looks like a title.
    numeric = _mostly(kinds[top:], *NUMERIC)
    for row in reversed(range(top)):
        if lengths[row] > last and (kinds[row, numeric] == "word").all():
            return row
    if has_header is not False and _are_years(_whole_numbers(cells[top:], kinds[top:])):
        return top
    if has_header is None:
        raise ValueError(
            f"The first row ({cells[0, 0]!r}) has fewer cells than the data. If commas are "
            "decimal marks, pass --delimiter ';'. If not, pass --header or --no-header."
        )
    return 0


def _whole_numbers(cells: np.ndarray, kinds: np.ndarray) -> list[int]:
    """The numbers of the first row, if all of them are whole."""
    numbers = [cell.removesuffix(".0") for cell in cells[0, kinds[0] == "number"]]
    return list(map(int, numbers)) if all(map(str.isdecimal, numbers)) else []


def _are_years(numbers: list[int]) -> bool:
    return bool(numbers) and all(n in _YEARS for n in numbers) and len(set(numbers)) == len(numbers)


def _years_are_names(cells: np.ndarray, kinds: np.ndarray) -> bool:
    """Whether the first row has several years that are unlike the cells below them."""
    years = _whole_numbers(cells, kinds)
    if len(years) < 2 or len(cells) < 2 or not _are_years(years):
        return False
    columns = cells[1:, kinds[0] == "number"].T
    alike = [[int(cell) for cell in column if re.fullmatch(r"\d{4}", cell)] for column in columns]
    n_years = sum(number in _YEARS for column in alike for number in column)
    is_series = len(years) > 2 and len(set(np.diff(years))) == 1
    return not all(alike) or (is_series and 2 * n_years < columns.size)


def _numbers_are_names(cells: np.ndarray, kinds: np.ndarray) -> bool:
    """Whether a first row without words for names is a header. In doubt, the user says."""
    if _years_are_names(cells, kinds):
        return True
    numbers = _whole_numbers(cells, kinds)
    steps = set(np.diff(numbers))
    counts_from_zero = steps == {1} and numbers[0] == 0
    is_sequence = len(numbers) >= _LONG_SEQUENCE and len(steps) == 1 and steps != {0}
    below = cells[1:, kinds[0] == "number"]
    rises_above_fractions = (
        min(steps, default=0) > 0
        and "word" in kinds[0]
        and not any(cell.removesuffix(".0").isdecimal() for cell in below.flat)
    )
    has_only_words = "word" in kinds[0] and not np.isin(kinds[0], NUMERIC).any()
    looks_like_an_axis = counts_from_zero or is_sequence or rises_above_fractions
    if _are_years(numbers) or looks_like_an_axis or has_only_words:
        raise ValueError(
            f"The first row ({', '.join(cells[0])}) could be names or data. "
            "Pass --header or --no-header."
        )
    return False


def _unshifted(
    rows: Iterator[list[str]], header: list[str], kinds: np.ndarray
) -> Iterator[list[str]]:
    """The rows, unless a delimiter inside a cell has pushed one's numbers to the right.

    ``kinds`` describes the first rows. A note after the last column is harmless.
    """
    is_used = 2 * (kinds != "missing").sum(axis=0) > len(kinds)
    is_used[: len(header)] |= np.array(header) != ""
    width = 1 + max(np.flatnonzero(is_used), default=0)
    # A number that is pushed along lands after the last column, or in it if that holds text.
    start = width - _mostly(kinds, "word")[width - 1]
    longest = int(max(width, len(header)))
    for number, row in enumerate(rows, 1):
        is_long = len(row) > longest and "".join(row[width:]).strip()
        if is_long and "number" in map(kind, row[start:]):
            raise ValueError(
                f"Data row {number} has more cells than the header. Put quotes around a cell that "
                "holds the delimiter, or name the extra column. If commas are decimal marks, "
                "pass --delimiter ';'."
            )
        yield row
