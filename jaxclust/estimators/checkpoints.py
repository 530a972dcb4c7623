"""A search's position on disk, bound to the data and the settings that led to it."""

import hashlib
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxclust import storage
from jaxclust.core import devices
from jaxclust.estimators.rows import frames, sources

# Raise this whenever a generation would go on differently from the same position.
_SEARCH_VERSION = 1


def _digest(X: sources.Rows, weights: np.ndarray) -> str:
    values, amounts = hashlib.sha256(str((X.shape, X.dtype.str)).encode()), hashlib.sha256()
    for at, piece in sources.pieces(X):
        values.update(np.ascontiguousarray(devices.to_host(piece)).data)
        amounts.update(np.ascontiguousarray(weights[at]).data)
    return values.hexdigest() + amounts.hexdigest()


def _describe(value: Any) -> str:
    """A setting, as text that another process would write alike."""
    if isinstance(value, np.random.RandomState):
        return "a RandomState"
    if not isinstance(value, Callable):  # type: ignore[arg-type]
        return repr(np.asarray(value).tolist())
    code = getattr(value, "__code__", None)
    numbers = [c for c in code.co_consts if isinstance(c, int | float)] if code else []
    cells = [cell.cell_contents for cell in getattr(value, "__closure__", None) or ()]
    numbers += [c for c in cells if isinstance(c, int | float)]
    body = hashlib.sha256(code.co_code if code else b"").hexdigest()[:8]
    return f"{getattr(value, '__qualname__', type(value).__qualname__)} {body} {numbers}"


class Checkpoint:
    """One search's file. With several hosts, all read it and the first writes it."""

    def __init__(
        self,
        path: Any,
        X: sources.Rows,
        weights: np.ndarray,
        settings: dict[str, Any],
        writes: bool,
    ) -> None:
        if not isinstance(path, str | os.PathLike):
            raise ValueError(f"checkpoint must be the path of a file, not {path!r}.")
        self._path, self._writes = path, writes
        self._identity = {name: _describe(value) for name, value in settings.items()} | {
            "data": _digest(X, weights),
            "precision": frames.device_dtype().name,
            "version of the search": _SEARCH_VERSION,
        }

    def load(self) -> dict[str, Any] | None:
        """The last position that was saved, or None if there is no file yet."""
        if not os.path.exists(self._path):
            return None
        content = storage.read(self._path, "checkpoint")
        theirs = content["identity"]
        if others := [name for name, ours in self._identity.items() if theirs.get(name) != ours]:
            raise ValueError(
                f"The checkpoint {self._path} is of another search, which differs in its "
                f"{' and '.join(others)}. Delete it, or choose another path."
            )
        return content["position"]

    def save(self, position: dict[str, Any]) -> None:
        """Replace the file atomically."""
        if self._writes:
            storage.write(
                self._path, "checkpoint", {"identity": self._identity, "position": position}
            )
