"""Files that are compressed as their names say."""

import bz2
import gzip
import lzma
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

# What the readers raise for a damaged or truncated file.
ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError)
_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_UNSUPPORTED = (".zip", ".zst", ".zstd", ".7z", ".lz4", ".lzma", ".br", ".gzip", ".tar", ".tgz")


def content_suffix(path: Path) -> str:
    """The suffix of what a file holds, which is ``.tsv`` for ``a.tsv.gz``."""
    return (path.with_suffix("") if path.suffix.lower() in _OPENERS else path).suffix.lower()


def check(path: Path) -> None:
    """Refuse a name that promises an archive, or a compression that is not supported."""
    if (suffix := content_suffix(path)) in _UNSUPPORTED:
        raise ValueError(
            f"Cannot use {path}: {suffix} is not supported, only {', '.join(_OPENERS)}."
        )


def opener(path: Path) -> Callable[..., Any]:
    """The function like ``open`` for a file of this name."""
    check(path)
    return _OPENERS.get(path.suffix.lower(), open)
