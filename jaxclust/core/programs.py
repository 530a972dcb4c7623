"""``jit`` for the package's entry points: on a mesh, under ``vmap``, and kept between processes.

XLA maps each CPU kernel into memory on its own, and one search has hundreds of kernels. Linux
limits a process's mappings, and JAX crashes at that limit. So before it is near, our programs are
dropped, to be compiled again when they are needed.
"""

import contextlib
import functools
import gc
import inspect
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Generic, TypeVar

import jax
import numpy as np
from jax import lax
from jax.extend.core import get_opaque_trace_state
from jax.sharding import Mesh

from jaxclust.core import cache, devices
from jaxclust.core.backend import Backend

T = TypeVar("T")

_MAPPINGS, _LIMIT = Path("/proc/self/maps"), Path("/proc/sys/vm/max_map_count")
_MOST_USED = 0.75
# The arguments that have a row for each of the table's, and those fields of a ``table``.
_ROW_ARRAYS = ("X", "y", "values", "weights", "observed")
# JAX's settings that change what a function is traced to.
_SETTINGS = ("jax_enable_x64", "jax_threefry_partitionable", "jax_default_matmul_precision")
# With these, JAX looks at each call itself.
_DEBUGGING = ("jax_disable_jit", "jax_debug_nans", "jax_debug_infs")
_programs: list["Program"] = []
# The mappings that dropping our programs did not free. Were they counted, a search's programs
# could evict each other in every generation.
_n_others = 0
# Within ``together``, this takes the compilations that are to run in the background.
_defer: ContextVar[Callable[[Callable[[], Any]], None] | None] = ContextVar("defer", default=None)

with jax.core.eval_context():
    _UNTRACED = get_opaque_trace_state()


def forget() -> None:
    """Drop all our programs from memory."""
    for program in _programs:
        program.clear()


def _count_mappings() -> int:
    return _MAPPINGS.read_bytes().count(b"\n")


def _make_room() -> None:
    global _n_others
    if _LIMIT.exists():
        room = int(_LIMIT.read_text()) - _n_others
        if _count_mappings() - _n_others > _MOST_USED * room:
            forget()
            _n_others = _count_mappings()


@contextlib.contextmanager
def _without_collections() -> Iterator[None]:
    """A trace makes so many objects that looking for garbage among them takes a third of it."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _place(name: str, value: Any, mesh: Mesh) -> Any:
    """Put an argument on the mesh, unless it is there already as an earlier program left it."""
    if name == "table":
        return value._make(_place(field, getattr(value, field), mesh) for field in value._fields)
    has_rows = name in _ROW_ARRAYS and value is not None and len(value) % mesh.size == 0
    target = devices.layout(mesh, has_rows)

    def place(array: Any) -> Any:
        if mesh.is_multi_process and isinstance(array, np.ndarray):
            # Unlike device_put, this does not send the array round to compare the hosts' copies.
            return jax.make_array_from_callback(array.shape, target, array.__getitem__)
        is_there = getattr(getattr(array, "sharding", None), "mesh", None) == mesh
        stays = is_there or (mesh.is_multi_process and devices.mesh_of(array) is None)
        return array if stays and not has_rows else jax.device_put(array, target)

    return jax.tree.map(place, value)


def _is_committed(leaf: Any) -> bool:
    if type(leaf) is jax.ShapeDtypeStruct:
        return leaf.sharding is not None
    return getattr(leaf, "committed", False)


def _type(leaf: Any) -> tuple:
    """A leaf's shape, dtype and weakness. For all leaves, ``typeof`` would slow a small fit."""
    found = leaf if hasattr(leaf, "weak_type") else jax.typeof(leaf)
    return found.shape, found.dtype, found.weak_type


def _only_device(leaves: list[Any]) -> tuple[Any, bool] | None:
    """The device of a plain call, and whether an argument is committed to it.

    It is None under a transformation, or on several devices.
    """
    config: Any = jax.config
    if get_opaque_trace_state() != _UNTRACED or any([getattr(config, name) for name in _DEBUGGING]):
        return None
    places = {leaf.sharding for leaf in leaves if _is_committed(leaf)}
    is_plain = all(place.num_devices == 1 and not hasattr(place, "mesh") for place in places)
    if len(places) > 1 or not is_plain or not jax.sharding.get_abstract_mesh().empty:
        return None
    if places:
        return next(iter(places.pop().device_set)), True
    if isinstance(default := config.jax_default_device, jax.Device):
        return default, False
    return jax.local_devices(backend=default)[0], False


class Program(Generic[T]):
    """A compiled function. Each call may name a ``mesh``; the default is the one that X lies on."""

    def __init__(self, function: Callable[..., T], static_names: tuple[str, ...]) -> None:
        functools.update_wrapper(self, function)
        self._names, self._static_names = list(inspect.signature(function).parameters), static_names
        self._executables: dict[tuple, Any] = {}
        self._lock = threading.Lock()

        def traced(mesh: Mesh | None, static: tuple, arrays: dict[str, Any]) -> T:
            _make_room()
            options = dict(zip(static_names, static, strict=True))
            return devices.trace_for(mesh, lambda own: function(**own, **options), arrays)

        traced.__name__ = function.__name__
        self._jitted: Any = jax.jit(traced, static_argnums=(0, 1))
        _programs.append(self)

    def clear(self) -> None:
        """Drop all that was compiled or loaded."""
        self._jitted.clear_cache()
        self._executables = {}

    def _executable(self, key: tuple, arrays: dict[str, Any]) -> Any:
        """The compiled program. Within ``together``, one that is new comes back only lowered."""
        static, structure, types, (device, is_committed), settings = key
        shapes = [(shape, str(dtype), is_weak) for shape, dtype, is_weak in types]
        signature = (self.__module__, self._jitted.__name__, static, structure, shapes)
        is_ours = self.__module__.startswith("jaxclust.")
        entry = cache.locate((*signature, is_committed, settings), device) if is_ours else None
        with self._lock:
            _make_room()
            if found := self._executables.get(key) or cache.load(entry, device):
                return self._executables.setdefault(key, found)
            with _without_collections():
                lowered = self._jitted.lower(None, static, arrays)

            def build() -> Any:
                return self._executables.setdefault(key, cache.build(entry, lowered))

            if (defer := _defer.get()) is None:
                return build()
            defer(build)
            return lowered

    def __call__(self, *values: Any, mesh: Any = None, **arrays: Any) -> T:
        arrays.update(zip(self._names, values, strict=False))
        static = tuple([arrays.pop(name) for name in self._static_names])
        if (mesh := devices.mesh_of(arrays.get("X")) if mesh is None else mesh) is not None:
            mesh = devices.as_mesh(mesh)
            placed = {name: _place(name, value, mesh) for name, value in arrays.items()}
            return self._jitted(mesh, static, placed)
        leaves, structure = jax.tree.flatten(arrays)
        if (device := _only_device(leaves)) is None:
            return self._jitted(None, static, arrays)
        settings = tuple([getattr(jax.config, name) for name in _SETTINGS])
        key = (static, structure, tuple(map(_type, leaves)), device, settings)
        program = self._executables.get(key) or self._executable(key, arrays)
        if callable(program) and jax.ShapeDtypeStruct not in map(type, leaves):
            return program(arrays)
        place = next((leaf.sharding for leaf in leaves if _is_committed(leaf)), None)
        return jax.tree.map(
            lambda out: jax.ShapeDtypeStruct(out.shape, out.dtype, sharding=place), program.out_info
        )


def together(calls: Callable[[], T]) -> T:
    """Run a function that hands results from program to program, and compile them side by side.

    A program that is not compiled yet returns only the shapes of its results, so that the next can
    be traced while XLA is at work. Then ``calls`` is run again. Those shapes have no weak types,
    so a program that takes a weakly typed result would be compiled twice.
    """
    jobs = []
    with ThreadPoolExecutor() as pool:
        token = _defer.set(lambda build: jobs.append(pool.submit(build)))
        try:
            result = calls()
        finally:
            _defer.reset(token)
    for job in jobs:
        job.result()
    return calls() if jobs else result


def compiled(*static_names: str) -> Callable[[Callable[..., T]], Program[T]]:
    """``jax.jit`` with these static arguments, for a function at the top of a module."""
    return lambda function: Program(function, static_names)


def run_search(backend: Backend, search: Callable[..., T], *arrays: Any) -> T:
    """Call a search, which carries no gradient, as the backend wants it under ``vmap``."""
    if not backend.batches:
        search = jax.custom_batching.sequential_vmap(search)
    return search(*lax.stop_gradient(arrays))


def searching(*static_names: str) -> Callable[[Callable[..., T]], Program[T]]:
    """``compiled``, for an entry point that is all search, and has the argument ``backend``."""

    def decorate(function: Callable[..., T]) -> Program[T]:
        @functools.wraps(function)
        def search(**arrays: Any) -> T:
            static = {name: arrays.pop(name) for name in static_names}
            return run_search(arrays["backend"], lambda own: function(**own, **static), arrays)

        return Program(search, static_names)

    return decorate
