"""Compiled programs on disk, so that a later process neither traces nor compiles them.

An entry is machine code and a pickle, which are run when it is loaded. So only a file that nobody
but the user could have written is read, and only if its checksum holds. Rows, parameters and
numeric settings are a program's arguments, so an entry holds none of them.
"""

import contextlib
import dataclasses
import functools
import hashlib
import os
import pickle
import platform
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

import jax
import jaxlib
import numpy as np
from jax.experimental.serialize_executable import deserialize_and_load, serialize

MOST_BYTES = 2**30
_SUFFIX = ".program"
_PACKAGE = Path(__file__).parents[1]
_PROCESSOR = Path("/proc/cpuinfo")
_hits: list[str] = []


def _source_digest() -> str:
    digest = hashlib.sha256()
    for file in sorted(_PACKAGE.rglob("*.py")):
        digest.update(file.relative_to(_PACKAGE).as_posix().encode() + file.read_bytes())
    return digest.hexdigest()


_SOURCE = _source_digest()


@functools.cache
def _machine(device: Any) -> tuple:
    """All that a program depends on, apart from our own code and its arguments."""
    lines = _PROCESSOR.read_text().split("\n\n")[0].splitlines() if _PROCESSOR.exists() else []
    instruction_set = [line for line in lines if line.startswith(("flags", "Features", "model"))]
    return (
        (jax.__version__, jaxlib.__version__, np.__version__, sys.version),
        (device.client.platform_version, device.device_kind, device.id),
        (platform.system(), platform.machine(), instruction_set or platform.node()),
        # XLA divides its loops among the cores, which decides how their sums round.
        len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count(),
        os.environ.get("XLA_FLAGS"),
    )


def _name(value: Any) -> str:
    """The name of a function or class that this package defines at the top of a module."""
    module, name = getattr(value, "__module__", None) or "", getattr(value, "__qualname__", "")
    if module.split(".")[0] != "jaxclust" or getattr(sys.modules[module], name, None) is not value:
        raise TypeError(f"Its name does not tell what {value!r} does.")
    return f"{module}.{name}"


def _describe(value: Any) -> Any:
    """A static argument as plain data. Whatever holds a user's code raises a ``TypeError``."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if type(value) in (tuple, list):
        return [_describe(item) for item in value]
    if isinstance(value, jax.tree_util.PyTreeDef):
        kind, static = value.node_data() or (None, None)
        is_plain = kind in (None, type(None), tuple, list, dict)
        return [repr(kind) if is_plain else _name(kind), _describe([static, *value.children()])]
    if isinstance(value, tuple):
        return [_name(type(value)), _describe(list(value))]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = [getattr(value, field.name) for field in dataclasses.fields(value)]
        return [_name(type(value)), _describe(fields)]
    return _name(value)


def _is_private(found: os.stat_result) -> bool:
    return sys.platform == "win32" or (found.st_uid == os.getuid() and not found.st_mode & 0o022)


def locate(signature: Any, device: Any) -> Path | None:
    """Where a program is kept, if it may be."""
    if not jax.config.jax_enable_compilation_cache:  # type: ignore[attr-defined]
        return None
    try:
        key = repr((_SOURCE, _machine(device), _describe(signature)))
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "jaxclust")
        folder.mkdir(0o700, parents=True, exist_ok=True)
        is_private = _is_private(folder.stat())
    except (TypeError, OSError, RuntimeError):
        return None
    return folder / (hashlib.sha256(key.encode()).hexdigest() + _SUFFIX) if is_private else None


def _checksum(entry: Path, content: bytes) -> bytes:
    return hashlib.sha256(entry.name.encode() + content).digest()


@functools.cache
def _load_linear_algebra(device: Any) -> None:
    """JAX loads LAPACK when it first lowers a call of it. A loaded program would crash without."""
    matrix = jax.device_put(np.ones((1, 1), np.float32), device)
    jax.jit(functools.partial(jax.lax.linalg.cholesky, symmetrize_input=False)).lower(matrix)


def load(entry: Path | None, device: Any) -> Any:
    """The stored program, or None if it is absent, damaged or not the user's alone."""
    if entry is None:
        return None
    try:
        with entry.open("rb") as file:
            checksum, content = file.read(32), file.read()
            if not _is_private(os.fstat(file.fileno())) or checksum != _checksum(entry, content):
                return None
    except OSError:
        return None
    # Eviction takes the entries that were used longest ago.
    with contextlib.suppress(OSError):
        entry.touch()
    if b"lapack_" in content or device.platform != "cpu":
        _load_linear_algebra(device)
    try:
        code, inputs, outputs = pickle.loads(content)
        return deserialize_and_load(code, inputs, outputs, device.client, [device])
    except jax.errors.JaxRuntimeError:
        return None


def _store(entry: Path, program: Any) -> None:
    """Write an entry atomically, and evict others down to ``MOST_BYTES``."""
    # A file that was edited since the import would file this program under the wrong source.
    if _source_digest() != _SOURCE:
        return
    content = pickle.dumps(serialize(program))
    if jax.__version_info__ < (0, 12):
        # Given AVX-512 in a program's list of features, the loader expects two hints to LLVM among
        # the processor's, and logs false errors (openxla/xla#44565). Our key checks the processor.
        content = re.sub(rb",\+(?=avx512|prefer-no-)", b",-", content)
    handle, draft = tempfile.mkstemp(_SUFFIX, "draft-", entry.parent)
    with open(handle, "wb") as file:
        file.write(_checksum(entry, content) + content)
    os.replace(draft, entry)
    found = {path: path.stat() for path in entry.parent.glob(f"*{_SUFFIX}")}
    room = MOST_BYTES
    for path in sorted(found, key=lambda path: -found[path].st_mtime_ns):
        if (room := room - found[path].st_size) < 0:
            path.unlink(missing_ok=True)


def _note_hit(event: str, **_: Any) -> None:
    if event == "/jax/compilation_cache/cache_hits":
        _hits.append(event)


def build(entry: Path | None, lowered: Any) -> Any:
    """Compile a program, and keep it if it has an entry."""
    n_hits = len(_hits)
    jax.monitoring.register_event_listener(_note_hit)
    try:
        program = lowered.compile()
    finally:
        jax.monitoring.unregister_event_listener(_note_hit)
    # A program that came from JAX's own cache is written without its machine code.
    if entry and len(_hits) == n_hits:
        # A full disk, or a backend that cannot write its programs, costs only time.
        with contextlib.suppress(OSError, ValueError, RuntimeError):
            _store(entry, program)
    return program
