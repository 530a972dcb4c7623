"""``jit`` for the package's entry points, in a process that may compile very many of them.

XLA maps each CPU kernel into memory on its own, and one search has hundreds of kernels. Linux
limits a process's mappings, and JAX crashes at that limit. So before it is near, our programs are
dropped, to be compiled again when they are needed.
"""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import jax

T = TypeVar("T")

_MAPPINGS, _LIMIT = Path("/proc/self/maps"), Path("/proc/sys/vm/max_map_count")
_MOST_USED = 0.75
_programs: list[Any] = []


def _make_room() -> None:
    if _LIMIT.exists() and _MAPPINGS.read_bytes().count(b"\n") > _MOST_USED * int(
        _LIMIT.read_text()
    ):
        for program in _programs:
            program.clear_cache()


def compiled(*static_names: str, **options: Any) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """``jax.jit``, with these static arguments."""

    def decorate(function: Callable[..., T]) -> Callable[..., T]:
        @functools.wraps(function)
        def traced(*arguments: Any, **named: Any) -> Any:
            _make_room()
            return function(*arguments, **named)

        _programs.append(jax.jit(traced, static_argnames=static_names, **options))
        return _programs[-1]

    return decorate
