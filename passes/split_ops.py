"""Run the ops around large values in loops over pieces, so that those values never exist whole.

    %d = lazy.matmul %x, %y             becomes     a lazy.while whose body takes some rows of %x, multiplies and
    %m = lazy.reduce %d, ...                        reduces them, and writes the piece into %m

`planning/regions.py` finds the ops that can share a loop, and `planning/looping.py` writes it. A loop's body is split
again if it still has large values, and so are the bodies of the program's own loops and branches.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block

from lazyhlo.ir.errors import UsageError
from lazyhlo.ir.module import graph_of
from lazyhlo.ir.sizes import parse_size
from lazyhlo.ir.xdsl_adapter import ops_of
from lazyhlo.passes.analysis.tasks import ModuleFacts
from lazyhlo.passes.dce import remove_unused
from lazyhlo.passes.framework.statistics import count
from lazyhlo.passes.framework.target import target
from lazyhlo.passes.framework.typed_pass import TypedPass
from lazyhlo.passes.planning.exposing import (
    absorb_transposes,
    sink_large_values,
    take_known_branches,
    unroll_generators,
)
from lazyhlo.passes.planning.looping import write_loop
from lazyhlo.passes.planning.regions import Regions
from lazyhlo.passes.planning.report import SplitRegion
from lazyhlo.passes.planning.sizing import Room, piece_length

_PIECES_IN_A_LARGE_VALUE = 4
_DEEPEST = 4


class _Limits(NamedTuple):
    above: int
    room: int
    """0 if the size of the pieces is given."""


@dataclass(frozen=True)
class SplitOps(TypedPass):
    """Run the ops around large values in loops over pieces."""

    name = "split-ops"
    above: int | str = "64MB"
    """Values of more bytes than this, on one device, are large."""
    piece: int | str | None = None
    """The most bytes in a piece of one. A quarter of `above` by default."""
    room: int | str | None = None
    """The bytes for all temporaries. In place of `piece`, each region then gets the pieces that pay within them."""

    def __post_init__(self) -> None:
        if not 0 < self.piece_bytes <= parse_size(self.above):
            raise UsageError(f"the piece of {self.name} must be from 1 byte to the size given as above")
        if self.room is not None and (parse_size(self.room) <= 0 or self.piece is not None):
            raise UsageError(f"the room of {self.name} must be at least 1 byte, and takes the place of its piece")

    @property
    def piece_bytes(self) -> int:
        if self.piece is None:
            return math.ceil(parse_size(self.above) / _PIECES_IN_A_LARGE_VALUE)
        return parse_size(self.piece)

    def apply_typed(self, op: ModuleOp) -> None:
        count("regions split", len(self.split(op, may_sink=True)))

    def split(self, module: ModuleOp, may_sink: bool = False) -> list[SplitRegion]:
        """Change `module`, and describe the loops that it now has.

        With `may_sink` the program's own loops make large values again on each trip, which saves memory and not time.
        """
        found: list[SplitRegion] = []
        graph, above = graph_of(module), parse_size(self.above)
        blocks = {graph.body: _Limits(above, parse_size(self.room or 0))}
        take_known_branches(module)
        unroll_generators(module, above)
        if may_sink:
            absorb_transposes(module)
            sink_large_values(module, above)
        facts = ModuleFacts(module)
        remove_unused(graph.body, facts.effects)
        for _ in range(_DEEPEST):
            known, inner = len(found), dict[Block, _Limits]()
            for block, limits in blocks.items():
                inner |= self._split_block(block, facts, limits, found)
            if len(found) > known:
                facts = ModuleFacts(module)
            blocks = inner
        remove_unused(graph.body, facts.effects)
        return found

    def _split_block(
        self, block: Block, facts: ModuleFacts, limits: _Limits, found: list[SplitRegion]
    ) -> dict[Block, _Limits]:
        """Add the regions of `block` to `found`, and give the bodies in it, old and new."""
        regions = Regions(block, facts, limits.above, self.piece_bytes, target().expands_pooling)
        room = Room(regions, limits.room) if limits.room else None
        inside, made = limits._replace(room=room.for_a_body() if room else 0), dict[Block, _Limits]()
        for region in regions:
            piece = room.piece_bytes(region) if room else self.piece_bytes
            length = piece_length(region, piece)
            found.append(regions.describe(region, length))
            made |= dict.fromkeys(
                write_loop(region, regions.cuts, length), inside._replace(above=max(limits.above, piece))
            )
        return {body: made.get(body, inside) for op in ops_of(block) if op.regions for body in facts.bodies_of(op)}
