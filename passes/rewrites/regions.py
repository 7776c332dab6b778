"""The parts of a module that a rule may look at all at once: blocks, and connected groups of ops."""

from collections.abc import Callable, Iterator
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block

from lazyhlo.ir import ops
from lazyhlo.ir.module import functions_of, walk
from lazyhlo.passes.framework.building import shape_of
from lazyhlo.passes.framework.matching import users_of

SOURCES = (ops.IotaOp, ops.BroadcastInDimOp)
"""They join no regions: each region that reads one can have its own."""


def regions(module: ModuleOp, belongs: Callable[[Any], bool]) -> Iterator[list[Any]]:
    """The groups of ops that `belongs` admits and that share values, each in program order. A group may be replaced."""
    position = {op: index for index, op in enumerate(walk(module)) if belongs(op)}
    left = set(position)
    for first in position:
        if first not in left:
            continue
        left.remove(first)
        members, seen = [first], set()
        for op in members:
            for value in (*op.operands, *op.results):
                if value not in seen and shape_of(value) and not isinstance(value.owner, SOURCES):
                    seen.add(value)
                    joining = [
                        each for each in (value.owner, *users_of(value)) if each in left and each.parent is op.parent
                    ]
                    left.difference_update(joining)
                    members += joining
        yield sorted(members, key=position.__getitem__)


def blocks_of(module: ModuleOp) -> Iterator[Block]:
    """The bodies of functions, loops and branches: all blocks but those on single elements."""
    for function in functions_of(module).values():
        yield function.body
        for op in walk(function):
            if isinstance(op, ops.WhileOp | ops.IfOp | ops.CaseOp | ops.ManualComputationOp):
                yield from (region.block for region in op.regions)
