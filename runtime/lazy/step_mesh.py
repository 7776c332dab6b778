"""The devices that a step runs on, found from the shardings of its inputs and ops."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from jax.sharding import NamedSharding

from lazyhlo.ir.caches import memoised
from lazyhlo.ir.errors import Error, Position
from lazyhlo.ir.sharding import Mesh, Sharding
from lazyhlo.ir.types import Tensor
from lazyhlo.runtime.lazy.nodes import Buffer, Origin
from lazyhlo.runtime.lazy.structure import Structure
from lazyhlo.runtime.meshes import from_jax_mesh, from_named_sharding


class Grid(NamedTuple):
    """A JAX mesh, less what does not change where data lives."""

    mesh: Mesh
    devices: tuple[Any, ...]

    def __str__(self) -> str:
        axes = ", ".join(f"{name}={size}" for name, size in self.mesh.axes)
        return f"({axes}) over the devices {[device.id for device in self.devices]}"

    def describe(self, sharding: Any, type_: Tensor, mesh_name: str) -> str:
        """A sharding as lazy text. A buffer that is not split over this grid is passed whole to every device."""
        if grid_of(sharding) == self:
            return str(from_named_sharding(sharding, type_.rank, mesh_name))
        return str(Sharding(mesh_name, ((),) * type_.rank))


@memoised(1024)
def grid_of(sharding: Any) -> Grid | None:
    if not isinstance(sharding, NamedSharding) or sharding.num_devices == 1:
        return None
    return Grid(from_jax_mesh(sharding.mesh), tuple(sharding.mesh.devices.flat))


def binding_grid(origin: Origin) -> Grid | None:
    """The grid that a node ties its users to. A replicated buffer can be copied to any."""
    grid = grid_of(origin.sharding)
    return None if grid and isinstance(origin, Buffer) and origin.sharding.is_fully_replicated else grid


def grids_of_nodes(structure: Structure, positions: Sequence[Position | None]) -> list[Grid | None]:
    grids = [binding_grid(origin) for origin in structure.origins]
    for index in structure.order if any(grids) else ():
        found = [grid for grid in dict.fromkeys(grids[node] for node in (*structure.operands[index], index)) if grid]
        if len(found) > 1:
            raise Error(
                f"{structure.origins[index].name} has operands on different meshes, {found[0]} and {found[1]}; "
                "move one with lazyhlo.shard",
                positions[index],
            )
        grids[index] = found[0] if found else None
    return grids


def grid_of_step(structure: Structure, grids: Sequence[Grid | None]) -> Grid | None:
    candidates = [*grids, *(grid_of(origin.sharding) for origin in structure.origins)]
    return next(filter(None, candidates), None)


def familiar_shardings(
    results: Sequence[Any], types: Sequence[Tensor], origins: Sequence[Origin], grid: Grid | None
) -> Sequence[Any]:
    """The results' shardings as the user spelt them, so that `==` holds and the next step has the same key."""
    # An op's own sharding, unless it is pinned, is one that we made up for its mesh.
    origins = sorted(origins, key=lambda origin: not (origin.is_pinned or isinstance(origin, Buffer)))
    known = [origin.sharding for origin in origins if grid and grid_of(origin.sharding) == grid]
    if not known:
        return results
    spellings = {}
    for sharding in reversed(dict.fromkeys(known)):
        spellings[_meaning(sharding, len(sharding.spec))] = sharding
    respelt = []
    for sharding, type_ in zip(results, types, strict=True):
        if grid_of(sharding) == grid:
            own = spellings.get(_meaning(sharding, type_.rank))
            is_usable = own is not None and len(own.spec) <= type_.rank
            sharding = (
                own if is_usable else NamedSharding(known[0].mesh, sharding.spec, memory_kind=sharding.memory_kind)
            )
        respelt.append(sharding)
    return respelt


def _meaning(sharding: Any, rank: int) -> tuple[Any, ...]:
    dimensions = from_named_sharding(sharding, rank).dimensions
    return sharding.memory_kind, *((index, axes) for index, axes in enumerate(dimensions) if axes)
