"""A user's file as named columns of text, held in DuckDB."""

import contextlib
import csv
import glob
import io
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, TextIO

import duckdb
import numpy as np
import python_calamine as calamine

from jaxclust.cli import compression, delimited, header

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
ARRAYS = (".parquet", ".npy")


class Sheet(NamedTuple):
    """The data rows of a file, as they were typed.

    Attributes:
        database: The connection, which must live as long as ``cells``.
        cells: One text column for each name.
        names: From the header, made distinct; ``column1`` and so on where it has none.
        unnamed: The names that fill a gap in the header.
        n_rows: The rows that are not empty.
        delimiter: What separates the cells of a text file. None for any other kind.
        notes: What the user should know about how the file was read.
    """

    database: duckdb.DuckDBPyConnection
    cells: duckdb.DuckDBPyRelation
    names: list[str]
    unnamed: list[str]
    n_rows: int
    delimiter: str | None
    notes: list[str]

    def column(self, name: str) -> duckdb.DuckDBPyRelation:
        """One column, under the name ``cell``."""
        return self.cells.select(f"{self.cells.columns[self.names.index(name)]} AS cell")

    def evaluate(self, name: str, expression: str = "cell") -> np.ndarray:
        """A SQL expression of ``cell`` for each row of one column. NULL becomes a mask."""
        return self.column(name).select(f"{expression} AS value").fetchnumpy()["value"]

    def locate(self, name: str, flags: np.ndarray) -> str:
        """The first flagged cell of a column and its place, for a message."""
        row = int(np.argmax(flags))
        ((cell,),) = self.column(name).limit(1, row).fetchall()
        return f"{cell or ''!r} in column {name!r}, data row {row + 1},"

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
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    database.execute("SET enable_progress_bar = false")
    delimiter = None
    try:
        if path.suffix.lower() in ARRAYS:
            given, notes = _load_array(database, path), list[str]()
        elif path.suffix.lower() in WORKBOOKS:
            given, notes = _load_rows(database, _unpack(path, options.sheet), options.header)
        else:
            with _decoded(options.file, options.encoding) as text:
                delimiter, rows = delimited.split(text, options.delimiter)
                given, notes = _load_rows(database, rows, options.header)
    except duckdb.Error as error:
        lines = [line for line in str(error).splitlines() if line and "Original Line" not in line]
        raise ValueError(f"Cannot read {options.file}: {' '.join(lines[:2])}") from None
    cells = database.table("cells")
    if not len(cells):
        raise ValueError(f"{options.file} is empty: it has no data rows.")
    if delimiter:
        notes += _note_line_breaks(cells)
    names = distinct(given)
    unnamed = [name for name, own in zip(names, given, strict=True) if not own and any(given)]
    return Sheet(database, cells, names, unnamed, len(cells), delimiter, notes)


def _note_line_breaks(cells: duckdb.DuckDBPyRelation) -> list[str]:
    """Quotes around several lines are valid CSV, even where two stray ones were meant."""
    count = len(cells.filter(f"contains(concat({', '.join(cells.columns)}), chr(10))"))
    return [f"Rows with a line break inside quotes: {count}."] * bool(count)


@contextlib.contextmanager
def _decoded(file: str, encoding: str) -> Iterator[TextIO]:
    """A file or standard input as text, with every kind of line end read as a newline."""
    path = Path(file)
    try:
        source = sys.stdin.buffer if file == "-" else compression.opener(path)(path, "rb")
        with io.TextIOWrapper(source, encoding) as text:
            yield text
    except UnicodeError:
        raise ValueError(
            f"{file} is not {encoding} text. Name its encoding, such as --encoding cp1252 "
            "(Windows in Western Europe and the Americas) or --encoding utf-16."
        ) from None
    except compression.ERRORS as error:
        raise ValueError(f"Cannot read {file}: {error}") from None


def _unpack(path: Path, name: str | None) -> Iterator[list[str]]:
    """The rows of one sheet of a workbook."""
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
    for row in sheets[name or filled[0]].to_python():
        # A workbook holds every number as a float, and shows a whole one without a fraction.
        yield [str(c).removesuffix(".0") if isinstance(c, float) else str(c) for c in row]


def _load_rows(
    database: duckdb.DuckDBPyConnection, rows: Iterable[list[str]], has_header: bool | None
) -> tuple[list[str], list[str]]:
    """Fill the table ``cells``. Returns each column's name or an empty string, and the notes."""
    table = header.separate(rows, has_header)
    names = table.header or [""]
    with tempfile.TemporaryDirectory() as folder:
        # DuckDB takes rows far faster from a file of strict CSV than from Python.
        path = Path(folder, "rows")
        with path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, quoting=csv.QUOTE_ALL)
            for row in table.rows:
                if len(row) > len(names):
                    names = names + [""] * (len(row) - len(names))
                writer.writerow(row)
        columns = [f"c{i}" for i in range(len(names))]
        database.execute(
            """CREATE TABLE cells AS FROM read_csv(?, columns = ?, auto_detect = false,
            header = false, delim = ',', quote = '"', escape = '"', new_line = '\\r\\n',
            null_padding = true, parallel = false, hive_partitioning = false)""",
            [_pattern(path), dict.fromkeys(columns, "VARCHAR")],
        )
    kept = []
    for column, name in zip(columns, names, strict=True):
        cells = database.table("cells")
        if name or not len(cells) or cells.filter(f"trim({column}) <> ''").limit(1).fetchall():
            kept.append(name)
        else:
            database.execute(f"ALTER TABLE cells DROP {column}")
    return kept, table.notes


def _load_array(database: duckdb.DuckDBPyConnection, path: Path) -> list[str]:
    """Fill the table ``cells`` from a Parquet or NumPy file. Returns the columns' names."""
    source = _open_array(database, path)
    columns = [f"c{i}" for i in range(len(source.columns))]
    texts = source.select(", ".join(f"#{i + 1}::VARCHAR AS {c}" for i, c in enumerate(columns)))
    texts.to_table("cells")
    return source.columns


def _pattern(path: Path) -> str:
    """DuckDB takes a path for a pattern, or for an address."""
    return glob.escape(str(path.resolve()))


def _open_array(database: duckdb.DuckDBPyConnection, path: Path) -> duckdb.DuckDBPyRelation:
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
