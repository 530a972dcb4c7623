"""The sizes and forms that suit a kind of device."""

import dataclasses
from typing import Any

import jax

_USUAL_BYTES = 2**33


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Backend:
    """What a method needs to know about its device. The defaults are a CPU's.

    It is a pytree without arrays, so it passes through ``jit`` beside the data that it describes.

    Attributes:
        tile_bytes: What one tile's main arrays take: a CPU's cache, or a share of the free memory.
        is_tile_given: Whether the user chose that size, so that no pass may exceed it.
        tile_rows: The rows in a tile from which the vector units are busy.
        device_bytes: An accelerator's whole memory. A CPU has the host's.
        batches: Whether independent searches run side by side. A CPU takes them in turn, so that
            each skips the branches and the steps that it does not need.
        scatters: Whether a scatter adds its terms in a fixed order.
        chunk_factor: How many times a CPU's chunk of rows is sent at once.
        em_block_cells: The most rows times components in a pass over a mixture's starts. In a
            small block, the last start to converge does not carry the others along.
        gakrem_block: The same for GAKREM, in candidates.
        gakrem_population: The default for a few covariance models. Many get twice as much.
        kmeans_starts: The default number of starts.
        kmeans_block: The starts in one pass.
        subset_population: The default for the directed search.
        subset_block: The fewest subsets in a full pass.
    """

    tile_bytes: int = 2**21
    is_tile_given: bool = False
    tile_rows: int = 2**11
    device_bytes: int | None = None
    batches: bool = False
    scatters: bool = True
    chunk_factor: int = 1
    em_block_cells: int = 2**15
    gakrem_block: int = 4
    gakrem_population: int = 16
    kmeans_starts: int = 2
    kmeans_block: int = 1
    subset_population: int = 256
    subset_block: int = 64

    @classmethod
    def accelerator(cls, device_bytes: int, free_bytes: int) -> "Backend":
        """A device that wants wide batches. Its free memory sets the tiles, and nothing else."""
        # A power of two, so that few sizes are compiled.
        share = 1 << max(free_bytes // 32, 1).bit_length() - 1
        return cls(
            tile_bytes=min(max(share, 2**22), 2**30),
            tile_rows=2**16,
            device_bytes=device_bytes,
            batches=True,
            scatters=False,
            chunk_factor=16,
            em_block_cells=2**62,
            gakrem_block=2**31,
            gakrem_population=2048,
            kmeans_starts=16,
            kmeans_block=16,
            subset_population=4096,
            subset_block=2**13,
        )

    @classmethod
    def of(cls, array: Any, tile_bytes: int | None = None, mesh: Any = None) -> "Backend":
        """That of the mesh or the array. A host's or a traced array goes to the default device."""
        device: Any = jax.config.jax_default_device  # type: ignore[attr-defined]
        if isinstance(mesh, jax.sharding.Mesh):
            device = mesh.local_devices[0]
        elif isinstance(array, jax.Array) and not isinstance(array, jax.core.Tracer):
            device = next(iter(array.sharding.addressable_devices))
        backend = CPU
        if (getattr(device, "platform", device) or jax.default_backend()) != "cpu":
            device = device if isinstance(device, jax.Device) else jax.local_devices()[0]
            stats = device.memory_stats() or {"bytes_limit": _USUAL_BYTES}
            # Hosts have to compile the same program, whatever each has in use.
            in_use = stats.get("bytes_in_use", 0) if jax.process_count() == 1 else 0
            backend = cls.accelerator(stats["bytes_limit"], stats["bytes_limit"] - in_use)
        if not tile_bytes:
            return backend
        return dataclasses.replace(backend, tile_bytes=int(tile_bytes), is_tile_given=True)

    def tile_budget(self, factor: int) -> int:
        """The bytes for a pass that stays in the cache with tiles ``factor`` times the usual."""
        return self.tile_bytes * (1 if self.is_tile_given else factor)


CPU = Backend()
