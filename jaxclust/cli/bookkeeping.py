"""Columns of numbers that measure nothing: identifiers, and the results of an earlier run."""

import re

import numpy as np

from jaxclust.cli.sheet import Sheet

# The columns that ``results.of_rows`` adds for a mixture, for regions and for k-means.
_RESULTS = (("cluster", "probability"), ("region", "predicted", "probability"), ("cluster",))
_ROW_NUMBER_NAMES = ("index", "row", "rownames", "unnamed: 0", "__index_level_0__")
# These match "customer_id", "CustomerID" and "id_client", but not "acid" or "GRID".
_ID = re.compile(r"(?i:(^|[\W_])id$|^id[\W_])|[a-z]I[Dd]$")
_SERIAL = re.compile(r"(?i:(^|[\W_])(no|nr|number|key)\.?|#)$|[a-z](No|Nr|Number|Key)$")
# Measurements can count up by chance in fewer rows than these.
_FEW_ROWS_FROM_ONE, _FEW_ROWS = 4, 10


def identifies_rows(sheet: Sheet, name: str, values: np.ndarray) -> str | None:
    """In words, how a column's values only tell the rows apart. None if they say more."""
    if not len(values) or (values % 1).any():
        return None
    is_distinct = len(np.unique(values)) == len(values)
    is_range = is_distinct and np.ptp(values) == len(values) - 1
    is_rising = bool(np.all(np.diff(values) > 0))
    starts_at_one = values.min() in (0, 1)
    is_index = name.lower() in _ROW_NUMBER_NAMES or (name in sheet.unnamed and name == "column1")
    if (is_index and is_distinct) or (
        is_range and is_rising and starts_at_one and len(values) >= _FEW_ROWS_FROM_ONE
    ):
        return "row numbers"
    # A range from one that is out of order may be ranks, which are measurements.
    is_running = is_range and (is_rising or not starts_at_one)
    is_serial = is_running or (is_rising and _SERIAL.search(name))
    if _ID.search(name) or (is_serial and len(values) >= _FEW_ROWS):
        return "identifiers"
    return None


def earlier_results(sheet: Sheet) -> list[str]:
    """The columns that a command added to this file.

    A user's own ``region`` or ``probability`` is not among them, since it stands alone.
    """
    taken = {name.lower() for name in sheet.names}
    # A name that was already taken has been numbered.
    stems = [re.sub(r"_\d+$", "", name) for name in sheet.names]
    stems = [stem if stem in taken else "" for stem in stems]
    return [
        name
        for start, first in enumerate(sheet.names)
        for added in _RESULTS
        if tuple(stems[start : start + len(added)]) == added
        and sheet.evaluate(first, r"regexp_full_match(coalesce(cell, ''), '(\d+(\.0)?)?')").all()
        for name in sheet.names[start : start + len(added)]
    ]
