"""Run the ops around large values in loops over pieces, so that those values never exist whole.

    %d = lazy.matmul %x, %y             becomes     a lazy.while whose body takes some rows of %x, multiplies and
    %m = lazy.reduce %d, ...                        reduces them, and writes the piece into %m

`planning/regions.py` finds the ops that can share a loop, and `planning/looping.py` writes it. A loop's body is split
again if it still has large values, and so are the bodies of the program's own loops and branches.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, SSAValue

from lazyhlo.ir import ops
from lazyhlo.ir.errors import UsageError
from lazyhlo.ir.module import graph_of
from lazyhlo.ir.op import LazyOp
from lazyhlo.ir.sizes import parse_size
from lazyhlo.ir.types import types_of
from lazyhlo.ir.xdsl_adapter import ops_of
from lazyhlo.passes.analysis.tasks import ModuleFacts
from lazyhlo.passes.dce import remove_unused
from lazyhlo.passes.framework.building import Build
from lazyhlo.passes.framework.rewriting import sweep
from lazyhlo.passes.framework.statistics import count
from lazyhlo.passes.framework.target import target
from lazyhlo.passes.framework.typed_pass import TypedPass
from lazyhlo.passes.planning.looping import piece_length, write_loop
from lazyhlo.passes.planning.regions import Regions
from lazyhlo.passes.planning.report import SplitRegion

_PIECES_IN_A_LARGE_VALUE = 4
_DEEPEST = 4


@dataclass(frozen=True)
class SplitOps(TypedPass):
    """Run the ops around large values in loops over pieces."""

    name = "split-ops"
    above: int | str = "64MB"
    """Values of more bytes than this, on one device, are large."""
    piece: int | str | None = None
    """The most bytes in a piece of one. A quarter of `above` by default."""

    def __post_init__(self) -> None:
        if not 0 < self.piece_bytes <= parse_size(self.above):
            raise UsageError(f"the piece of {self.name} must be from 1 byte to the size given as above")

    @property
    def piece_bytes(self) -> int:
        if self.piece is None:
            return math.ceil(parse_size(self.above) / _PIECES_IN_A_LARGE_VALUE)
        return parse_size(self.piece)

    def apply_typed(self, op: ModuleOp) -> None:
        count("regions split", len(self.split(op)))

    def split(self, module: ModuleOp) -> list[SplitRegion]:
        """Change `module`, and describe the loops that it now has."""
        found: list[SplitRegion] = []
        graph, above = graph_of(module), parse_size(self.above)
        blocks: list[Block] = [graph.body]
        _unroll_generators(module, above)
        facts = ModuleFacts(module)
        remove_unused(graph.body, facts.effects)
        for _ in range(_DEEPEST):
            known = len(found)
            for block in blocks:
                regions = Regions(block, facts, above, self.piece_bytes, target().expands_pooling)
                for region in regions:
                    length = piece_length(region, self.piece_bytes)
                    found.append(regions.describe(region, length))
                    write_loop(region, regions.cuts, length)
            if len(found) > known:
                facts = ModuleFacts(module)
            blocks = [body for block in blocks for op in ops_of(block) if op.regions for body in facts.bodies_of(op)]
        remove_unused(graph.body, facts.effects)
        return found


def _unroll_generators(module: ModuleOp, above: int) -> None:
    """Unroll the short loops of elementwise work on large values, so that Threefry's bits can be made in pieces."""

    def unroll(op: LazyOp) -> Sequence[SSAValue] | None:
        if not isinstance(op, ops.WhileOp) or all(type_.nbytes <= above for type_ in types_of(op.results)):
            return None
        from lazyhlo.passes.rewrites.loops import unroll_small_loop

        return unroll_small_loop(op, Build(op))

    sweep(graph_of(module).body, unroll)
