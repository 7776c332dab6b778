"""Connected groups of ops on values of one rank, which a rule can give another shape or order all at once."""

from collections.abc import Callable, Iterator
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from lazyhlo.ir import ops
from lazyhlo.ir.module import walk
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
