"""How a mesh of devices shares a program.

An entry point makes its mesh JAX's ambient one while it is traced. The tiling driver reads it from
there, so no method has to know about devices.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

T = TypeVar("T")

# Named so that a mesh which the caller has set for other work is never mistaken for ours.
ROWS, CANDIDATES = "jaxclust_rows", "jaxclust_candidates"


def as_mesh(mesh: Any) -> Mesh:
    """A user's mesh as one axis, which shares the candidates if it is so named, or the rows."""
    if not isinstance(mesh, Mesh):
        raise ValueError(f"mesh must be a jax.sharding.Mesh, as from jax.make_mesh, not {mesh!r}.")
    if "candidates" in mesh.axis_names and len(mesh.axis_names) > 1:
        raise ValueError("A mesh shares rows or candidates: 'candidates' has to be its only axis.")
    axis = CANDIDATES if mesh.axis_names[0] in ("candidates", CANDIDATES) else ROWS
    return Mesh(mesh.devices.ravel(), (axis,))


def mesh_of(array: Any) -> Mesh | None:
    """The devices that an array lies on, if there are several and it is not being traced."""
    if not isinstance(array, jax.Array) or isinstance(array, jax.core.Tracer):
        return None
    sharding = array.sharding
    is_spread = isinstance(sharding, NamedSharding) and sharding.num_devices > 1
    return Mesh(cast(Any, sharding).mesh.devices.ravel(), (ROWS,)) if is_spread else None


def layout(mesh: Mesh, has_rows: bool) -> NamedSharding:
    """Where an array belongs: its rows on different devices, or all of it on each."""
    is_split = has_rows and ROWS in mesh.axis_names
    return NamedSharding(mesh, PartitionSpec(ROWS) if is_split else PartitionSpec())


def trace_for(mesh: Mesh | None, program: Callable[[Any], T], arrays: Any) -> T:
    """Trace a program for this mesh. None keeps that of an enclosing entry point.

    XLA splits whatever touches shared rows. To share candidates, each device runs all of the
    program, and only ``share_batch`` tells them apart.
    """
    if mesh is None:
        return program(arrays)
    with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
        if ROWS in mesh.axis_names:
            return program(arrays)
        whole = PartitionSpec()
        return jax.shard_map(program, in_specs=(whole,), out_specs=whole, check_vma=False)(arrays)


def n_sharing(axis: str) -> int:
    """How many devices share the rows, or the candidates. Within one's own rows, it is 1."""
    mesh = jax.sharding.get_abstract_mesh()
    return mesh.shape[axis] if axis in (mesh.auto_axes if axis == ROWS else mesh.manual_axes) else 1


def share_batch(function: Callable[[Any], T], arrays: Any, axis: str) -> T:
    """Give each device its part of the leading axis, and lay their results end to end.

    ``function`` may not share candidates again: by then, the devices hold different ones.
    """
    if (n_devices := n_sharing(axis)) == 1:
        return function(arrays)
    if axis == ROWS:
        split = PartitionSpec(ROWS)
        return jax.shard_map(function, in_specs=(split,), out_specs=split, check_vma=False)(arrays)
    position = lax.axis_index(axis)
    own = jax.tree.map(lambda a: a.reshape(n_devices, -1, *a.shape[1:])[position], arrays)
    return lax.all_gather(function(own), axis, tiled=True)


def summed(function: Callable[[Any, jax.Array], T], arrays: Any) -> T:
    """Add up ``function(its rows, its position)`` over the devices that share the rows."""
    return jax.shard_map(
        lambda own: lax.psum(function(own, lax.axis_index(ROWS)), ROWS),
        in_specs=(PartitionSpec(ROWS),),
        out_specs=PartitionSpec(),
        check_vma=False,
    )(arrays)


def to_host(arrays: Any) -> Any:
    """Whole NumPy copies, even of arrays that other hosts hold parts of."""

    def fetch(array: Any) -> np.ndarray:
        if isinstance(array, jax.Array) and not array.is_fully_addressable:
            sharding: Any = array.sharding
            array = jax.device_put(array, NamedSharding(sharding.mesh, PartitionSpec()))
        return np.asarray(array)

    return jax.tree.map(fetch, arrays)
