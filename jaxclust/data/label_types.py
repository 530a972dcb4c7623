"""The types of class label that a file can hold, beyond numbers, text and NumPy's own."""

import contextlib
import datetime
import decimal
import fractions
import importlib
import pathlib
import uuid
import zoneinfo
from typing import Any

from jaxclust.storage import Codec, Codecs


def _pandas() -> Any:
    # pandas is no dependency, and only a file that holds its types needs it.
    return importlib.import_module("pandas")


def _with_zone(moment: datetime.datetime) -> list[str | None]:
    """ISO 8601 text, which holds only the offset from UTC, and the name of the zone."""
    return [moment.isoformat(), getattr(moment.tzinfo, "key", getattr(moment.tzinfo, "zone", None))]


def _in_zone(moment: datetime.datetime, zone: str | None) -> datetime.datetime:
    """The same moment in the named zone, or at its offset on a machine that lacks that zone."""
    if zone is not None:
        with contextlib.suppress(zoneinfo.ZoneInfoNotFoundError):
            return moment.astimezone(zoneinfo.ZoneInfo(zone))
    return moment


CODECS: Codecs = {
    "builtins.bytes": Codec(bytes.hex, bytes.fromhex),
    "datetime.date": Codec(datetime.date.isoformat, datetime.date.fromisoformat),
    "datetime.time": Codec(datetime.time.isoformat, datetime.time.fromisoformat),
    "datetime.datetime": Codec(
        _with_zone, lambda parts: _in_zone(datetime.datetime.fromisoformat(parts[0]), parts[1])
    ),
    "datetime.timedelta": Codec(
        lambda span: [span.days, span.seconds, span.microseconds],
        lambda parts: datetime.timedelta(*parts),
    ),
    "decimal.Decimal": Codec(str, decimal.Decimal),
    "fractions.Fraction": Codec(str, fractions.Fraction),
    "pathlib.Path": Codec(str, pathlib.Path),
    "uuid.UUID": Codec(str, uuid.UUID),
    "pandas.Timestamp": Codec(
        lambda moment: [*_with_zone(moment), moment.unit],
        lambda parts: _in_zone(_pandas().Timestamp(parts[0]).as_unit(parts[2]), parts[1]),
    ),
    "pandas.Timedelta": Codec(
        lambda span: span.to_timedelta64(), lambda span: _pandas().Timedelta(span)
    ),
    "pandas.Period": Codec(
        lambda period: [period.ordinal, period.freqstr],
        lambda parts: _pandas().Period(ordinal=parts[0], freq=parts[1]),
    ),
    "pandas.Interval": Codec(
        lambda interval: [interval.left, interval.right, interval.closed],
        lambda parts: _pandas().Interval(*parts),
    ),
}
