"""A step that is about to run, as the search for its executable sees it."""

from collections.abc import Hashable
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lazyhlo.ir.errors import Position
from lazyhlo.ir.types import Tensor
from lazyhlo.runtime.lazy.assembly import Boundary, boundary_of
from lazyhlo.runtime.lazy.configuration import Settings
from lazyhlo.runtime.lazy.nodes import Node, Origin, position_of_node
from lazyhlo.runtime.lazy.padding.buckets import Policy, Workload
from lazyhlo.runtime.lazy.padding.padded_steps import Sample, Seeds
from lazyhlo.runtime.lazy.padding.variables import Vector
from lazyhlo.runtime.lazy.rooms import REFITTED
from lazyhlo.runtime.lazy.scalars import pack
from lazyhlo.runtime.lazy.step_mesh import Grid, grid_of_step, grids_of_nodes
from lazyhlo.runtime.lazy.structure import Structure

Blueprint = tuple[Structure, Boundary, list[Position | None], Grid | None, Settings]
"""What a `CompiledStep` is made from."""


class Piece(NamedTuple):
    """What a step knows of a piece that it is run in."""

    fixed: frozenset[Tensor]
    """The types of the weights. Pieces that differ in those are different steps, and not one with changing sizes."""
    sizes: set[int]
    """Those in which it differs from its neighbours."""


class Request:
    """A step that is waiting to run. Making one costs nothing, and an exact executable needs only its `key`."""

    barriers = 0
    """How many have run that were the end of a step, and not a read."""

    def __init__(
        self,
        structure: Structure,
        nodes: list[Node],
        held: bytes,
        roots: int | None,
        settings: Settings,
        piece: Piece | None = None,
    ) -> None:
        self.piece = piece
        self.structure, self.nodes, self.held, self.roots, self.settings = structure, nodes, held, roots, settings
        self.key = structure, held, roots, settings.key
        self.policy: Policy | None = Workload.first_bounds
        """How to choose its bounds if no bucket holds it. None if it is to be compiled exactly."""
        self.why_exact: str | None = ""
        """Why it is not padded, if that is known. None if its sizes have stopped changing."""

    @cached_property
    def boundary(self) -> Boundary:
        return boundary_of(self.structure, self.nodes, self.held, self.roots, self.settings.aliasing)

    @cached_property
    def _described(self) -> tuple[Any, ...]:
        """The outline of each node, and the numbers of each."""
        platform, origins = self.settings.platform, self.structure.origins
        described = [origin.described.get(platform) or _describe(origin, platform) for origin in origins]
        return tuple(zip(*described, strict=True))

    @cached_property
    def numbers(self) -> Vector:
        return np.concatenate(self._described[1])

    @property
    def outlines(self) -> tuple[Hashable, ...]:
        return self._described[0]  # type: ignore[no-any-return]

    @property
    def family(self) -> Hashable:
        """What it has in common with all steps that differ from it only in their numbers."""
        inputs = [self.nodes[index].type for index in self.boundary.buffers] if self.piece else ()
        fixed = self.piece and tuple([type_ if type_ in self.piece.fixed else None for type_ in inputs])
        return self.outlines, self.structure.wiring, self.roots, self.settings.key, fixed

    def blueprint(self, varying_scalars: set[int]) -> Blueprint:
        boundary = replace(self.boundary, scalars=pack(self.structure, self.nodes, varying_scalars))
        positions = [position_of_node(node) for node in self.nodes[: self.structure.pending]]
        grid = grid_of_step(self.structure, grids_of_nodes(self.structure, positions))
        return self.structure, boundary, positions, grid, self.settings

    def sample(self, varying_scalars: set[int]) -> Sample:
        return Sample(*self.blueprint(varying_scalars), self.numbers, [*map(len, self._described[1])])

    @property
    def padded_dimensions(self) -> Seeds:
        """Those of the inputs that padded steps have made, and of others of their shape, as are a mask's tokens."""
        inputs: list[Any] = [self.nodes[index] for index in self.boundary.buffers]
        made = [node for node in inputs if node.origin.room is not node.type and node not in REFITTED]
        rooms = {node.type.shape: node.origin.room.shape for node in made}
        return [
            (number, at)
            for number, node in enumerate(inputs)
            for at, room in enumerate(rooms.get(node.type.shape, ()))
            if room != node.type.shape[at]
        ]

    @property
    def own_rows(self) -> Seeds:
        """The first dimensions of a piece's inputs that have one of its own sizes."""
        fixed, sizes = self.piece or ((), ())
        inputs = enumerate(self.nodes[index].type for index in self.boundary.buffers)
        return [(at, 0) for at, x in inputs if x.rank and x.shape[0] > 1 and x.shape[0] in sizes and x not in fixed]


def _describe(origin: Origin, platform: str) -> tuple[Hashable, Vector]:
    outline, numbers = origin.outline(platform)
    found = (outline, origin.sharding, origin.is_pinned), np.array(numbers, np.int64)
    # An origin that is its own outline would be in a cycle, and wait for the collector.
    if outline is not origin:
        origin.described = {**origin.described, platform: found}
    return found
