"""A search's position on disk, bound to the data and the settings that led to it."""

import hashlib
import os
import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxclust import storage
from jaxclust.core import devices
from jaxclust.core.arrays import device_dtype
from jaxclust.data import sources
from jaxclust.data.dataset import Dataset

# Raise this whenever a generation would go on differently from the same position, and have
# the search migrate the earlier positions.
_SEARCH_VERSION = 3
_VERSION = "version of the search"
# Another processor rounds a logarithm differently, and a criterion's terms can cancel.
_ROUNDING = 1e-9


def _digest(X: sources.Source, weights: np.ndarray) -> str:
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
    """One search's file. With several hosts, all read it and the first writes it.

    ``scores`` stand for a criterion that is a function: they are what it gives for fixed fits.
    """

    def __init__(
        self, path: Any, data: Dataset, settings: dict[str, Any], scores: np.ndarray | None
    ) -> None:
        if not isinstance(path, str | os.PathLike):
            raise ValueError(f"checkpoint must be the path of a file, not {path!r}.")
        self._path, self._scores, mesh = path, scores, data.mesh
        self._writes = mesh is None or mesh.devices[0].process_index == jax.process_index()
        self._identity = {name: _describe(value) for name, value in settings.items()} | {
            "data": _digest(data.X, data.weights),
            "precision": device_dtype().name,
            _VERSION: _SEARCH_VERSION,
        }

    def _scores_alike(self, theirs: np.ndarray | None) -> bool:
        if self._scores is None:
            return True
        if theirs is None:
            warnings.warn(
                f"The checkpoint {self._path} is of an earlier format, which does not record what "
                "its criterion computes. If that has changed, delete the file and fit again.",
                stacklevel=2,
            )
            return True
        return np.allclose(self._scores, theirs, _ROUNDING, 0, equal_nan=True)

    def load(self) -> dict[str, Any] | None:
        """The last position that was saved, or None if there is no file yet.

        It has the search's ``version`` if that is an earlier one.
        """
        if not os.path.exists(self._path):
            return None
        content = storage.read(self._path, "checkpoint")
        theirs = content["identity"]
        others = [name for name, ours in self._identity.items() if theirs.get(name) != ours]
        if is_earlier := theirs.get(_VERSION) == 1:
            # Its members are scored again, in whatever precision the rows need.
            others = [name for name in others if name not in (_VERSION, "precision")]
        if not others and not self._scores_alike(content.get("probe scores")):
            others = ["criterion"]
        if others:
            raise ValueError(
                f"The checkpoint {self._path} is of another search, which differs in its "
                f"{' and '.join(others)}. Delete it, or choose another path."
            )
        return content["position"] | ({"version": theirs[_VERSION]} if is_earlier else {})

    def save(self, position: dict[str, Any]) -> None:
        """Replace the file atomically."""
        if self._writes:
            search = {"identity": self._identity, "probe scores": self._scores}
            storage.write(self._path, "checkpoint", search | {"position": position})
