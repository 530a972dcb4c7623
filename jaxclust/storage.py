"""Arrays and JSON on disk: a NumPy ``.npz`` archive that holds no code.

The entry ``header.npy`` is UTF-8 JSON with the keys ``format``, ``version``, ``kind`` and
``content``. In the content, ``{tag: parts}`` stands for what JSON has no form of, such as
``{"array": name}`` for another entry. ``docs/limits.md`` lists the tags.
"""

import contextlib
import json
import os
import pickletools
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

VERSION = 2
_FORMAT = "jaxclust"


class Codec(NamedTuple):
    """How values of one type become plain data, and are made from it again."""

    to_parts: Callable[[Any], Any]
    from_parts: Callable[[Any], Any]


Codecs = Mapping[str, Codec]
"""By the type's package and name, as in "datetime.date", which is also its tag in a file."""
_NO_CODECS: Codecs = MappingProxyType({})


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


def encode(value: Any, arrays: dict[str, np.ndarray], codecs: Codecs = _NO_CODECS) -> Any:
    """``value`` as JSON, with its arrays moved to ``arrays``. Any other type is a ``TypeError``."""

    def tagged(tag: str, parts: Any) -> dict[str, Any]:
        return {tag: encode(parts, arrays, codecs)}

    # As Python values, NumPy's times would lose their unit, or become integers.
    if isinstance(value, np.datetime64 | np.timedelta64):
        return tagged("scalar", np.asarray(value))
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list):
        return [encode(item, arrays, codecs) for item in value]
    if isinstance(value, tuple):
        return tagged("tuple", list(value))
    if isinstance(value, dict):
        return tagged("dict", [list(pair) for pair in value.items()])
    if isinstance(value, range):
        return tagged("range", [value.start, value.stop, value.step])
    for kind in type(value).__mro__:
        if (tag := f"{kind.__module__.partition('.')[0]}.{kind.__name__}") in codecs:
            return tagged(tag, codecs[tag].to_parts(value))
    if not hasattr(value, "__array__"):
        raise TypeError(f"A {type(value).__name__} cannot be stored as arrays and JSON.")
    if not (array := np.asarray(value)).dtype.hasobject:
        arrays[name := f"array{len(arrays)}"] = array
        return {"array": name}
    if isinstance(array.dtype, np.dtypes.StringDType):
        return tagged("strings", array.tolist())
    if _objects(array.tolist()).shape != array.shape:
        raise TypeError("An array of lists cannot be stored as arrays and JSON.")
    return tagged("objects", array.tolist())


def _objects(items: Any) -> np.ndarray:
    """An array of objects, in which lists are axes and a tuple is one object."""
    if isinstance(items, list) and not any(isinstance(item, list) for item in items):
        return np.fromiter(items, object, len(items))
    return np.array(items, object)


def _array(archive: Any, name: str) -> np.ndarray:
    """An entry. Version 1 let NumPy pickle ``StringDType`` labels, which are read but never run."""
    try:
        return archive[name]
    except ValueError:
        with archive.zip.open(f"{name}.npy") as entry:
            np.lib.format.read_magic(entry)
            shape = np.lib.format.read_array_header_1_0(entry)[0]
            tokens = [(code.name, value) for code, value, _ in pickletools.genops(entry.read())]
        if ("SHORT_BINUNICODE", "_convert_to_stringdtype_kwargs") not in tokens:
            raise
    items = tokens[tokens.index(("EMPTY_LIST", None)) :]
    texts = [value for code, value in items if "UNICODE" in code]
    return np.array(texts, np.dtypes.StringDType()).reshape(shape)


def _decode(value: Any, arrays: Any, codecs: Codecs) -> Any:
    if isinstance(value, list):
        return [_decode(item, arrays, codecs) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, parts),) = value.items()
    makers: dict[str, Any] = {
        "tuple": tuple,
        "dict": dict,
        "range": lambda limits: range(*limits),
        "objects": _objects,
        "strings": lambda texts: np.array(texts, np.dtypes.StringDType()),
        "array": lambda name: _array(arrays, name),
        "scalar": lambda array: array[()],
    }
    make = codecs[tag].from_parts if tag in codecs else makers[tag]
    return make(_decode(parts, arrays, codecs))


def write(path: str | os.PathLike, kind: str, content: Any, codecs: Codecs = _NO_CODECS) -> None:
    """Store ``content`` atomically."""
    arrays: dict[str, Any] = {}
    header = {"format": _FORMAT, "version": VERSION, "kind": kind}
    header["content"] = encode(content, arrays, codecs)
    with atomically(path) as draft, draft.open("wb") as file:
        np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)


def read(path: str | os.PathLike, kind: str, codecs: Codecs = _NO_CODECS) -> Any:
    """The content of a file of this kind."""
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                header = json.loads(archive["header"].tobytes())
                found = (header["format"], header["version"], header["kind"])
                if found[0] == _FORMAT and found[1] <= VERSION and found[2] == kind:
                    return _decode(header["content"], archive, codecs)
        except (
            zipfile.BadZipFile,
            KeyError,
            TypeError,
            ValueError,
            EOFError,
            OSError,
            RuntimeError,
            ArithmeticError,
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
