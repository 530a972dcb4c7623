"""A user's file as named columns of text, held in DuckDB."""

import csv
import glob
import re
import shutil
import sys
import tempfile
from argparse import Namespace
from pathlib import Path
from typing import NamedTuple

import duckdb
import numpy as np
import python_calamine as calamine

MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?", "-", "--", ".")
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_HEAD_ROWS = 100
_NUMBER = re.compile(r"[-+\u2212]?[\d.,]*\d[.,]?([eE][-+]?\d+)?")


class Sheet(NamedTuple):
    """The data rows of a file, as they were typed.

    Attributes:
        cells: One text column for each name.
        names: From the header, made distinct; ``column1`` and so on where it has none.
        n_rows: The rows that are not empty.
        is_text: Whether the file was text, which a spreadsheet already reads as it likes.
        notes: What the user should know about how the file was read.
    """

    cells: duckdb.DuckDBPyRelation
    names: list[str]
    n_rows: int
    is_text: bool
    notes: list[str]

    def evaluate(self, name: str, expression: str = "cell") -> np.ndarray:
        """A SQL expression of ``cell`` for each row of one column. NULL becomes a mask."""
        column = self.cells.select(f"{self.cells.columns[self.names.index(name)]} AS cell")
        return column.select(f"{expression} AS value").fetchnumpy()["value"]

    def find(self, wanted: list[str]) -> list[str]:
        """The columns that an option names, singly or separated by commas."""
        lists = ([one] if one in self.names else one.split(",") for one in wanted)
        found = [name.strip() for names in lists for name in names]
        for name in found:
            if name not in self.names:
                raise ValueError(f"There is no column {name!r}, only {', '.join(self.names)}.")
        return list(dict.fromkeys(found))


def read(options: Namespace) -> Sheet:
    """Read the file that the command line names."""
    path = Path(options.file)
    if options.file != "-" and not path.is_file():
        raise ValueError(f"There is no file {options.file!r}.")
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "input")
        if path.suffix.lower() in _WORKBOOKS:
            _unpack(path, options.sheet, copy)
            as_text = Namespace(**vars(options) | {"delimiter": ",", "encoding": "utf-8"})
            return _read(copy, as_text)._replace(is_text=False)
        if options.file != "-":
            return _read(path, options)
        with copy.open("wb") as file:
            shutil.copyfileobj(sys.stdin.buffer, file)
        return _read(copy, options)


def _unpack(path: Path, name: str | None, target: Path) -> None:
    """Write one sheet of a workbook as CSV."""
    try:
        with calamine.load_workbook(path) as book:
            sheets = {
                one: book.get_sheet_by_name(one, load_merged_cells=False)
                for one in book.sheet_names
            }
    except calamine.CalamineError as error:
        raise ValueError(f"Cannot read {path} as a workbook: {error}") from None
    filled = [one for one, cells in sheets.items() if cells.height] or list(sheets)[:1]
    if name not in sheets and (name is not None or len(filled) != 1):
        raise ValueError(f"{path} has the sheets {', '.join(filled)}. Choose one with --sheet.")
    with target.open("w", encoding="utf-8", newline="") as file:
        # A workbook holds every number as a float, and shows a whole one without a fraction.
        csv.writer(file, quoting=csv.QUOTE_ALL).writerows(
            [str(cell).removesuffix(".0") if isinstance(cell, float) else cell for cell in row]
            for row in sheets[name or filled[0]].to_python()
        )


def _read(path: Path, options: Namespace) -> Sheet:
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    database.execute("SET enable_progress_bar = false")
    is_text = path.suffix.lower() not in (".parquet", ".npy")
    try:
        source = _open_text(database, path, options) if is_text else _open_binary(database, path)
        columns = [f"c{i}" for i in range(len(source.columns))]
        texts = source.select(", ".join(f"#{i + 1}::VARCHAR AS {c}" for i, c in enumerate(columns)))
        texts.filter(f"trim(concat({', '.join(columns)})) <> ''").to_table("cells")
    except duckdb.Error as error:
        lines = [line for line in str(error).splitlines() if line and "Original Line" not in line]
        remedy = " Try --encoding or --delimiter, and check for mixed line ends." if is_text else ""
        raise ValueError(f"Cannot read {options.file}: {' '.join(lines[:2])}{remedy}") from None

    cells, names = database.table("cells"), source.columns
    notes: list[str] = []
    if is_text:
        counts = cells.aggregate("count(nullif(trim(COLUMNS(*)), ''))").fetchall()[0]
        filled = [column for column, count in zip(columns, counts, strict=True) if count]
        cells = cells.select(*(filled or columns))
        head = [[(c or "").strip() for c in row] for row in cells.limit(_HEAD_ROWS).fetchall()]
        n_above, names, notes = _find_header(head, options.header)
        database.execute("DELETE FROM cells WHERE rowid < ?", [n_above])
    if not len(cells):
        raise ValueError(f"{options.file} is empty: it has no data rows.")
    return Sheet(cells, distinct(names), len(cells), is_text, notes)


def _pattern(path: Path) -> str:
    """DuckDB takes a path for a pattern, or for an address."""
    return glob.escape(str(path.resolve()))


def _open_text(
    database: duckdb.DuckDBPyConnection, path: Path, options: Namespace
) -> duckdb.DuckDBPyRelation:
    # Every line comes through: no guessed comments, and short lines are padded, not skipped.
    given = [options.delimiter] if options.delimiter else []
    return database.sql(
        f"""FROM read_csv(?, encoding = ?, {"delim = ?," * len(given)} header = false,
            all_varchar = true, null_padding = true, parallel = false, comment = '', quote = '"',
            escape = '"', hive_partitioning = false)""",
        params=[_pattern(path), options.encoding, *given],
    )


def _open_binary(database: duckdb.DuckDBPyConnection, path: Path) -> duckdb.DuckDBPyRelation:
    if path.suffix.lower() == ".parquet":
        return database.read_parquet(_pattern(path), hive_partitioning=False)
    with path.open("rb") as file:
        array = np.lib.format.read_array(file)
    if array.ndim not in (1, 2) or not array.size or array.dtype.kind not in "fiu":
        raise ValueError(
            f"{path} must hold numbers as [rows, columns], not {array.dtype} {array.shape}."
        )
    columns = np.ascontiguousarray(array.reshape(len(array), -1).T, f"{array.dtype.kind}8")
    database.register("source", {f"column{i}": column for i, column in enumerate(columns, 1)})
    return database.table("source")


def _find_header(
    head: list[list[str]], has_header: bool | None
) -> tuple[int, list[str], list[str]]:
    """How many rows lie above the data, the columns' names, and notes for the user."""
    if not head:
        return 0, [], []
    is_number = np.array([[bool(_NUMBER.fullmatch(cell)) for cell in row] for row in head])
    is_word = ~is_number & np.array([[cell.lower() not in MISSING for cell in row] for row in head])
    # A title is a short row that starts with words. The header comes after it.
    is_title = [words[0] and not row[-1] for row, words in zip(head, is_word, strict=True)]
    top = is_title.index(False) if False in is_title else 0
    numeric = is_number[top + 1 :].sum(axis=0) > is_word[top + 1 :].sum(axis=0)
    looks_like_names = is_word[top, numeric].any() or not is_number[top].any()
    if top and not looks_like_names:
        if has_header is None:
            raise ValueError(
                f"The first row ({head[0][0]!r}) has fewer cells than the data. If commas are "
                "decimal marks, pass --delimiter ';'. If not, pass --header or --no-header."
            )
        top = 0
    if has_header is None and not looks_like_names:
        counts = [cell for cell, counted in zip(head[0], is_number[0], strict=True) if counted]
        if len(counts) > 1 and all(map(str.isdecimal, counts)):
            numbers = list(map(int, counts))
            if set(np.diff(numbers)) == {1} and (numbers[0] == 0 or numbers[0] > 1800):
                raise ValueError(
                    f"The first row ({', '.join(head[0])}) could be names or data. "
                    "Pass --header or --no-header."
                )
    notes = [f"Skipped the title {row[0]!r}." for row in head[:top]]
    if has_header or (has_header is None and looks_like_names):
        return top + 1, head[top], notes
    return top, [""] * len(head[0]), [*notes, "There is no header, so the columns are numbered."]


def distinct(names: list[str]) -> list[str]:
    """Fill the gaps in a list of names, and number the repeats."""
    taken: dict[str, str] = {}
    for position, name in enumerate(names, 1):
        first = name = name or f"column{position}"
        repeat = 1
        while name.lower() in taken:
            repeat += 1
            name = f"{first}_{repeat}"
        taken[name.lower()] = name
    return list(taken.values())
