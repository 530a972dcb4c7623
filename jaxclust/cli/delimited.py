"""Splitting lines of text into rows of cells.

A strict CSV reader lets one stray quote, such as a ditto mark or an inch sign, swallow the rows up
to the next. Here a quote that does not enclose a cell is an ordinary character.
"""

import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice, tee

from jaxclust.cli.notation import kind

# The comma comes last and loses a tie, because it also occurs inside numbers and names.
_DELIMITERS = "\t;|,"
_SAMPLE_LINES = 200
_QUOTED = '(?:[^"]++|"")*+'


class _Splitter:
    """Splits the lines of a table whose rows usually have ``width`` cells."""

    def __init__(self, delimiter: str, width: int) -> None:
        self.delimiter, self.width = delimiter, width
        end = re.escape(delimiter)
        cell = f'(?: *"({_QUOTED})" *|(.*?)){end}'
        self._cell = re.compile(cell, re.DOTALL)
        self._opens = re.compile(f'(?>{cell})*? *"{_QUOTED}', re.DOTALL)
        self._continues = re.compile(_QUOTED)
        self._closes = re.compile(rf'{_QUOTED}" *(?:{end}|\Z)')

    def rows(self, lines: Iterator[str]) -> Iterator[list[str]]:
        """The cells of each row."""
        while (text := next(lines, None)) is not None:
            if '"' not in text:
                yield text.split(self.delimiter)
                continue
            while text.count('"') % 2 and self._opens.fullmatch(text):
                lines, ahead = tee(lines)
                n_lines = self._count_continuation(text, ahead)
                # The copy would keep every later line in memory.
                del ahead
                if not n_lines:
                    break
                text = "\n".join([text, *islice(lines, n_lines)])
            yield self._cells(text)

    def _cells(self, text: str) -> list[str]:
        found = self._cell.findall(text + self.delimiter)
        if len(found) < self.width:
            # Two ditto marks in one row look like the quotes around a cell.
            literal = text.split(self.delimiter)
            if len(literal) == self.width and '"' in literal:
                return literal
        return [plain or quoted.replace('""', '"') for quoted, plain in found]

    def _count_continuation(self, text: str, ahead: Iterator[str]) -> int:
        """How many more lines the open quote in ``text`` encloses. A stray one encloses none."""
        may_be_stray = "\n" not in text
        for count, line in enumerate(ahead, 1):
            if may_be_stray and self._are_rows(text, line):
                break
            if not self._continues.fullmatch(line):
                return count if self._closes.match(line) else 0
            text = line if line.strip() else text
        return 0

    def _as_row(self, line: str) -> list[str]:
        """A line's cells, without regard to quotes if that gives the usual number."""
        literal = line.split(self.delimiter)
        return literal if len(literal) == self.width else self._cells(line)

    def _are_rows(self, first: str, second: str) -> bool:
        """Whether two lines each fill a row, with numbers in the same columns."""
        pairs = [
            {kind(above), kind(below)} - {"missing"}
            for above, below in zip(self._as_row(first), self._as_row(second), strict=False)
        ]
        n_agree = sum(len(pair) == 1 and "word" not in pair for pair in pairs)
        n_clash = sum(len(pair) == 2 and "number" in pair for pair in pairs)
        return len(pairs) >= self.width and n_agree > n_clash


def _measure(rows: Iterable[list[str]]) -> tuple[float, int]:
    """The share of the rows that have their usual number of cells, and that number."""
    widths = [len(row) for row in rows if row != [""]]
    if not (counts := Counter(width for width in widths if width > 1)):
        return 0, 1
    ((usual, _),) = counts.most_common(1)
    return sum(width >= usual for width in widths) / len(widths), usual


def _fit(sample: list[str], delimiter: str) -> tuple[float, int]:
    """How well a delimiter splits some lines, and into how many cells."""
    # The width is unknown, so open quotes are tried both as stray ones and as enclosing lines.
    return max(_measure(_Splitter(delimiter, n).rows(iter(sample))) for n in (2, sys.maxsize))


def split(text: Iterable[str], delimiter: str | None) -> tuple[str, Iterator[list[str]]]:
    """The delimiter, detected unless it is given, and the rows of a text file."""
    lines = (line.removesuffix("\n") for line in text)
    sample = [line.removeprefix("\ufeff") for line in islice(lines, _SAMPLE_LINES)]
    if sample and (declared := re.fullmatch('"?sep=(.)"?', sample[0])):
        delimiter = delimiter or declared[1]
        del sample[0]
    candidates = [delimiter.replace(r"\t", "\t")] if delimiter else _DELIMITERS
    fits = {one: _fit(sample, one) for one in candidates}
    best = max(fits, key=lambda one: fits[one][0])
    return best, _Splitter(best, fits[best][1]).rows(chain(sample, lines))
