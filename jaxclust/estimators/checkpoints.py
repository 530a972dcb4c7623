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
from jaxclust.estimators.rows import frames, sources
from jaxclust.gakrem.criteria import Criterion, Summary

# Raise this whenever a generation would go on differently from the same position, and have
# the search migrate the earlier positions.
_SEARCH_VERSION = 2
_VERSION = "version of the search"
_N_PROBES = 4096
# Another processor rounds a logarithm differently, and a criterion's terms can cancel.
_ROUNDING = 1e-9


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


def _probe_scores(criterion: Criterion) -> np.ndarray:
    """A function's scores for fixed, made-up fits. Unlike its code, they show all that it reads.

    Files hold these scores, so the fits must never change.
    """
    # NumPy promises that a RandomState's stream stays as it is.
    shuffled = np.random.RandomState(0).permutation

    def spread(low: float, high: float) -> np.ndarray:
        return shuffled(np.geomspace(low, high, _N_PROBES))

    fits = Summary(
        log_likelihood=spread(1e-3, 1e3) * np.resize([-1, 1], _N_PROBES),
        uncertainty=spread(1e-6, 10),
        n_rows=spread(2, 1e9),
        n_components=spread(1, 4096).round(),
        n_parameters=spread(1, 1e6).round(),
    )
    # As in a search, these are JAX's arrays, so a look-up past a table's end is no error.
    with jax.enable_x64(True), jax.numpy_dtype_promotion("standard"):
        return np.asarray(criterion(jax.device_put(fits)), np.float64)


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
            _VERSION: _SEARCH_VERSION,
        }
        criterion = settings["criterion"]
        self._scores = _probe_scores(criterion) if callable(criterion) else None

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

        That of an earlier version of the search has the key ``is_earlier``.
        """
        if not os.path.exists(self._path):
            return None
        content = storage.read(self._path, "checkpoint")
        theirs = content["identity"]
        others = [name for name, ours in self._identity.items() if theirs.get(name) != ours]
        if is_earlier := theirs.get(_VERSION) in range(1, _SEARCH_VERSION):
            # Its members are scored again, in whatever precision the rows need.
            others = [name for name in others if name not in (_VERSION, "precision")]
        if not others and not self._scores_alike(content.get("probe scores")):
            others = ["criterion"]
        if others:
            raise ValueError(
                f"The checkpoint {self._path} is of another search, which differs in its "
                f"{' and '.join(others)}. Delete it, or choose another path."
            )
        return content["position"] | ({"is_earlier": True} if is_earlier else {})

    def save(self, position: dict[str, Any]) -> None:
        """Replace the file atomically."""
        if self._writes:
            search = {"identity": self._identity, "probe scores": self._scores}
            storage.write(self._path, "checkpoint", search | {"position": position})
