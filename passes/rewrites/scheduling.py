"""Orders that XLA's scheduler chooses and should not. It starts each op as soon as its operands are there."""

from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from lazyhlo.ir import ops
from lazyhlo.ir.module import walk
from lazyhlo.ir.op import tensor_of
from lazyhlo.ir.types import Tensor, type_of
from lazyhlo.ir.xdsl_adapter import ops_of
from lazyhlo.passes.framework.building import Build, shape_of
from lazyhlo.passes.framework.matching import splat_of
from lazyhlo.passes.framework.rules import Family
from lazyhlo.passes.rewrites.op_kinds import FUSIBLE
from lazyhlo.passes.rewrites.regions import blocks_of

family = Family()

_LEAST_ELEMENTS = 65_536


@family.rule()
def fill_stacks_late(module: ModuleOp) -> int:
    """A loop's empty stacks wait for its latest input. XLA would fill those of all loops at the program's start."""
    delayed = 0
    for block in list(blocks_of(module)):
        every_op = ops_of(block)
        # How many kernels run one after another before a value is there.
        depths: dict[SSAValue, int] = {}
        for op in every_op if any(isinstance(op, ops.WhileOp) for op in every_op) else ():
            read = [value for each in (op, *walk(op)) for value in each.operands if depths.get(value)]
            depth = max(map(depths.__getitem__, read), default=0)
            depths |= dict.fromkeys(op.results, depth + (not isinstance(op, FUSIBLE)))
            if isinstance(op, ops.WhileOp) and (inputs := list(filter(_has_elements, read))):
                delayed += _delay_stacks(op, max(inputs, key=depths.__getitem__))
    return delayed


def _has_elements(value: SSAValue) -> bool:
    return isinstance(type_ := type_of(value), Tensor) and type_.size > 0


def _delay_stacks(loop: Any, latest: SSAValue) -> bool:
    stacks = [x for x in loop.operands if splat_of(x) is not None and tensor_of(x).size >= _LEAST_ELEMENTS]
    late = {stack: _after(Build(loop), latest, stack) for stack in dict.fromkeys(stacks)}
    loop.operands = [late.get(value, value) for value in loop.operands]
    return bool(late)


def _after(build: Build, earlier: SSAValue, splat: SSAValue) -> SSAValue:
    """The same as `splat`, through a select between equals that reads one element of `earlier`."""
    element = build.reshape(build.slice(earlier, dict.fromkeys(range(tensor_of(earlier).rank), range(1))), ())
    fill = build(ops.ConstantOp, value=splat_of(splat))
    late = build(ops.SelectOp, build.compare(element, "EQ", element), fill, build(ops.MaterializeOp, fill))
    return build.broadcast(late, shape_of(splat))
