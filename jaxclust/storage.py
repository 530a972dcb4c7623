"""Arrays and JSON on disk: a NumPy ``.npz`` archive that never holds a pickle.

The entry ``header.npy`` is UTF-8 JSON with the keys ``format``, ``version``, ``kind`` and
``content``. In the content, ``{"array": name}`` stands for another entry, and ``{"dict": pairs}``,
``{"tuple": items}``, ``{"range": limits}`` and ``{"objects": items}`` for what JSON has no form of.
"""

import contextlib
import json
import os
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

VERSION = 1
_FORMAT = "jaxclust"


@contextlib.contextmanager
def atomically(target: str | os.PathLike) -> Iterator[Path]:
    """A path to write to, which replaces ``target`` only once it is complete."""
    target = Path(target).resolve()
    if not target.parent.is_dir() or (target.exists() and not target.is_file()):
        raise ValueError(f"Cannot write {target}: it is not a file in an existing folder.")
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".jaxclust-") as folder:
        draft = Path(folder, target.name)
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            draft.chmod(target.stat().st_mode)
        os.replace(draft, target)


def encode(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """``value`` as JSON, with its arrays moved to ``arrays``. Any other type is a ``TypeError``."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list):
        return [encode(item, arrays) for item in value]
    if isinstance(value, tuple):
        return {"tuple": encode(list(value), arrays)}
    if isinstance(value, dict):
        return {"dict": [encode(list(pair), arrays) for pair in value.items()]}
    if isinstance(value, range):
        return {"range": [value.start, value.stop, value.step]}
    if not hasattr(value, "__array__"):
        raise TypeError(f"A {type(value).__name__} cannot be stored as arrays and JSON.")
    if (array := np.asarray(value)).dtype == object:
        return {"objects": encode(array.tolist(), arrays)}
    arrays[name := f"array{len(arrays)}"] = array
    return {"array": name}


def _decode(value: Any, arrays: Any) -> Any:
    if isinstance(value, list):
        return [_decode(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, items),) = value.items()
    makers: dict[str, Any] = {
        "tuple": tuple,
        "dict": dict,
        "range": lambda limits: range(*limits),
        "objects": lambda objects: np.array(objects, object),
        "array": lambda name: arrays[name],
    }
    return makers[kind](_decode(items, arrays))


def write(path: str | os.PathLike, kind: str, content: Any) -> None:
    """Store ``content`` atomically."""
    arrays: dict[str, Any] = {}
    header = {"format": _FORMAT, "version": VERSION, "kind": kind}
    header["content"] = encode(content, arrays)
    with atomically(path) as draft, draft.open("wb") as file:
        np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)


def read(path: str | os.PathLike, kind: str) -> Any:
    """The content of a file of this kind."""
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                header = json.loads(archive["header"].tobytes())
                found = (header["format"], header["version"], header["kind"])
                if found[0] == _FORMAT and found[1] <= VERSION and found[2] == kind:
                    return _decode(header["content"], archive)
        except (
            zipfile.BadZipFile,
            KeyError,
            TypeError,
            ValueError,
            EOFError,
            OSError,
            RuntimeError,
        ):
            found = (None, None, None)
    if found[0] != _FORMAT:
        raise ValueError(f"{path} is not a jaxclust {kind}, or it is truncated or damaged.")
    if found[1] > VERSION:
        raise ValueError(
            f"{path} has format version {found[1]}, and this jaxclust reads up to {VERSION}. "
            "Upgrade jaxclust."
        )
    raise ValueError(f"{path} is a jaxclust {found[2]}, not a {kind}.")
