"""``jit`` for the package's entry points: on a mesh, under ``vmap``, and in great numbers.

XLA maps each CPU kernel into memory on its own, and one search has hundreds of kernels. Linux
limits a process's mappings, and JAX crashes at that limit. So before it is near, our programs are
dropped, to be compiled again when they are needed.
"""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
from jax import lax
from jax.sharding import Mesh

from jaxclust.core import devices

T = TypeVar("T")

_MAPPINGS, _LIMIT = Path("/proc/self/maps"), Path("/proc/sys/vm/max_map_count")
_MOST_USED = 0.75
_ROW_ARRAYS = ("X", "y", "weights", "observed")
_programs: list[Any] = []


def _make_room() -> None:
    if _LIMIT.exists() and _MAPPINGS.read_bytes().count(b"\n") > _MOST_USED * int(
        _LIMIT.read_text()
    ):
        for program in _programs:
            program.clear_cache()


def _place(name: str, value: Any, mesh: Mesh) -> Any:
    """Put an argument on the mesh, unless it is there already as an earlier program left it."""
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


def compiled(*static_names: str, **options: Any) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """``jax.jit`` with these static arguments.

    Each call may name a ``mesh`` to run on. The default is the one that its ``X`` lies on.
    """

    def decorate(function: Callable[..., T]) -> Callable[..., T]:
        names = list(inspect.signature(function).parameters)

        def traced(mesh: Mesh | None, **arguments: Any) -> Any:
            _make_room()
            static = {name: arguments.pop(name) for name in static_names}
            return devices.trace_for(mesh, lambda arrays: function(**arrays, **static), arguments)

        traced.__name__ = function.__name__
        program = jax.jit(traced, static_argnums=0, static_argnames=static_names, **options)
        _programs.append(program)

        @functools.wraps(function)
        def run(*values: Any, mesh: Any = None, **arguments: Any) -> T:
            arguments.update(zip(names, values, strict=False))
            mesh = devices.mesh_of(arguments.get("X")) if mesh is None else mesh
            if mesh is not None:
                mesh = devices.as_mesh(mesh)
                for name in arguments.keys() - static_names:
                    arguments[name] = _place(name, arguments[name], mesh)
            return program(mesh, **arguments)

        return run

    return decorate


def run_search(search: Callable[..., T], *arrays: Any) -> T:
    """Call a search, which carries no gradient.

    Under ``vmap`` a CPU takes the batch one by one. Side by side, every search would run both arms
    of each branch, and as many steps as the slowest.
    """
    if devices.on_cpu():
        search = jax.custom_batching.sequential_vmap(search)
    return search(*lax.stop_gradient(arrays))


def searching(*static_names: str) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """``compiled``, for an entry point that is all search."""

    def decorate(function: Callable[..., T]) -> Callable[..., T]:
        @functools.wraps(function)
        def search(**arguments: Any) -> T:
            static = {name: arguments.pop(name) for name in static_names}
            return run_search(lambda arrays: function(**arrays, **static), arguments)

        return compiled(*static_names)(search)

    return decorate
