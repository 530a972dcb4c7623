"""Refusing work that cannot fit, before any of it is done."""

import functools
import os
import sys
from pathlib import Path

_CONTAINER_CAPS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_SURELY_FITS = 2**27


@functools.cache
def _machine_bytes() -> int:
    caps = [Path(name).read_text().strip() for name in _CONTAINER_CAPS if Path(name).exists()]
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([physical, *(int(cap) for cap in caps if cap.isdecimal())])


def host_bytes() -> float:
    """The machine's memory, or less under a container's cap or a ``ulimit``."""
    if sys.platform == "win32":
        return float("inf")
    import resource

    caps = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return min([_machine_bytes(), *(cap for cap in caps if cap != resource.RLIM_INFINITY)])


def check(n_bytes: float, work: str, remedy: str, device_bytes: int | None = None) -> None:
    """Refuse ``work`` if it needs more than the device has, or without one, the machine."""
    if n_bytes >= _SURELY_FITS and n_bytes > (limit := device_bytes or host_bytes()):
        raise ValueError(
            f"{work} would take about {n_bytes / 1e9:,.1f} GB, and there are "
            f"{limit / 1e9:,.1f} GB. {remedy}"
        )
