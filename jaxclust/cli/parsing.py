"""Reading a column's cells as numbers: its unit, and the file's decimal mark."""

from typing import NamedTuple

import numpy as np

from jaxclust.cli import notation
from jaxclust.cli.sheet import Sheet

# A column in which this share of the cells has one unit is a measurement, with mistakes.
_NEARLY_ALL = 0.9
_UNITS_WITH_DECIMAL_POINT = ("$", "US$", "USD", "£", "GBP")


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


_TEXT = "replace(trim(cell, ' \t\u00a0'), '\u2212', '-')"
_GROUPED = _literal(f"[-+]?{notation.grouped(',', '.')}")
_IS_QUANTITY = f"regexp_full_match({_TEXT}, {_literal(notation.QUANTITY)})"
# This finds the digits of a cell that is already known to be a quantity.
_DIGITS = _literal(rf"[.,]?\d(?:[\d.,{notation.SEPARATORS}]*\d)?{notation.EXPONENT}")
_SIGN = rf"CASE WHEN regexp_matches({_TEXT}, '^\D*[-(]') THEN '-' ELSE '' END"
_REST = f"trim(regexp_replace({_TEXT}, {_DIGITS}, ''), '-+(){notation.SPACES}')"
# "day" and "days" are one unit, but "m" and "ms" are two.
_UNIT = rf"regexp_replace({_REST}, '([a-z]{{3}})s$', '\1')"


class Column(NamedTuple):
    """A column's cells as numbers.

    Attributes:
        values: The numbers as they are written, and NaN wherever there is none.
        unit: The commonest unit, or an empty string. A cell with another one has no number.
        is_missing: The cells that are empty, or say that they have no value.
        is_numeric: Whether the column is meant as numbers, even if some cells cannot be read.
    """

    values: np.ndarray
    unit: str
    is_missing: np.ndarray
    is_numeric: bool

    @property
    def is_stray(self) -> np.ndarray:
        """The cells that are neither a finite number nor missing."""
        return ~np.isfinite(self.values) & ~self.is_missing


def find_missing(sheet: Sheet, name: str, words: tuple[str, ...] = notation.MISSING) -> np.ndarray:
    """The cells of a column that are empty, or hold one of these words."""
    return sheet.evaluate(name, f"coalesce(lower({_TEXT}) IN {words}, true)")


def _convert(sheet: Sheet, name: str, text: str, decimal: str) -> np.ndarray:
    """A SQL expression of each cell as a number without a unit, or NaN."""
    swapped = "text" if decimal == "point" else "translate(text, ',.', '.,')"
    number = f"""coalesce(
        CASE WHEN NOT contains(text, '_') THEN TRY_CAST(text AS DOUBLE) END,
        CASE WHEN regexp_full_match(text, {_GROUPED})
            THEN TRY_CAST(regexp_replace(text, '[^-.0-9]', '', 'g') AS DOUBLE) END,
        'NaN'::DOUBLE)"""
    texts = sheet.column(name).select(f"{text} AS text").select(f"{swapped} AS text")
    return np.asarray(texts.select(f"{number} AS value").fetchnumpy()["value"])


def _find_unit(sheet: Sheet, name: str, n_filled: int) -> tuple[str | None, bool]:
    """A column's commonest unit, or None without any number, and whether it is numeric."""
    # Labels such as "1st" or "12B" look like quantities, but have no fraction or currency.
    is_amount = rf"regexp_matches(cell, {_literal(rf'[.,][0-9]|%|{notation.CURRENCY}')})"
    found = (
        sheet.column(name)
        .filter(_IS_QUANTITY)
        .aggregate(
            f"{_UNIT} AS unit, count(*) AS n, min(cell) < max(cell), count_if({is_amount})::BIGINT"
        )
        .order("n DESC, unit")
        .fetchall()
    )
    if not found:
        return None, False
    unit, count, varies, _ = found[0]
    n_quantities, n_amounts = sum(row[1] for row in found), sum(row[3] for row in found)
    if 2 * n_amounts >= n_filled or (not unit and 2 * count >= n_filled):
        return unit, True
    # A code with its meaning, such as "0 No", has the same number in every cell.
    is_one_unit = count >= _NEARLY_ALL * n_quantities and (varies or count == n_filled)
    return unit, is_one_unit and unit != "th" and 2 * count >= n_filled


def parse(sheet: Sheet, name: str, decimal: str) -> Column:
    """A column's numbers under one decimal mark."""
    values = _convert(sheet, name, _TEXT, decimal)
    is_read = np.isfinite(values)
    is_missing = ~is_read if is_read.all() else find_missing(sheet, name)
    if (is_read | is_missing).all():
        return Column(values, "", is_missing, True)
    unit, is_numeric = _find_unit(sheet, name, int(np.sum(~is_missing)))
    if unit is not None:
        bare = f"""CASE WHEN {_IS_QUANTITY} AND {_UNIT} = {_literal(unit)}
            THEN {_SIGN} || regexp_extract({_TEXT}, {_DIGITS}) END"""
        with_unit = _convert(sheet, name, bare, decimal)
        values = with_unit if unit else np.where(is_read, values, with_unit)
    return Column(values, unit or "", is_missing, is_numeric)


def find_decimal(sheet: Sheet, names: list[str]) -> str:
    """The decimal mark for these columns, ``point`` or ``comma``.

    The first column that has more numbers under one mark settles it. Only cells such as 1.461 and
    1,461 are numbers under both, and if they are in doubt the file's other columns count too.
    """
    # A dot can separate thousands only where decimal commas are possible.
    marks = "," if sheet.delimiter in (",", None) else ",."
    if not any(_holds(sheet, name, marks) for name in names):
        return "point"
    doubtful: list[str] = []
    for name in [*names, *(name for name in sheet.names if name not in names)]:
        if name not in names and not doubtful:
            break
        if not _holds(sheet, name, ",.") or not (point := parse(sheet, name, "point")).is_numeric:
            continue
        comma = parse(sheet, name, "comma")
        if lead := int(point.is_stray.sum()) - int(comma.is_stray.sum()):
            return "comma" if lead > 0 else "point"
        if name in names and not np.array_equal(point.values, comma.values, equal_nan=True):
            doubtful.append(name)
    return _settle(sheet, doubtful) if doubtful else "point"


def _holds(sheet: Sheet, name: str, marks: str) -> bool:
    """Whether some cell of a column has one of these marks before a digit."""
    return bool(
        sheet.column(name).filter(rf"regexp_matches(cell, '[{marks}]\d')").limit(1).fetchall()
    )


def _settle(sheet: Sheet, names: list[str]) -> str:
    """The decimal mark of columns in which every mark has three digits after it."""
    doubts = {}
    for name in names:
        point, comma = (parse(sheet, name, decimal) for decimal in ("point", "comma"))
        is_bare = point.values == comma.values
        is_marked = np.isfinite(point.values) & ~is_bare
        as_decimals = np.minimum(np.abs(point.values), np.abs(comma.values))[is_marked]
        bare = np.abs(point.values[is_bare])
        # Beside 702, 1.461 is a thousand and more. Beside 2 or 1702, it need not be.
        is_grouped = (
            len(bare) and bare.max() < 1000 and np.median(bare) > 10 * np.median(as_decimals)
        )
        if _holds(sheet, name, ","):
            is_grouped = is_grouped or point.unit in _UNITS_WITH_DECIMAL_POINT
            # Spreadsheets write semicolons where the comma is the decimal mark.
            if bool(is_grouped) != (sheet.delimiter == ";"):
                return "point" if is_grouped else "comma"
            doubts["comma"] = sheet.locate(name, is_marked)
        elif is_grouped and sheet.delimiter not in (",", None):
            return "comma"
        elif sheet.delimiter == ";":
            doubts["dot"] = sheet.locate(name, is_marked)
    for mark, where in doubts.items():
        raise ValueError(
            f"The {mark} of {where} could mark decimals or thousands. "
            "Pass --decimal comma or --decimal point."
        )
    return "point"
