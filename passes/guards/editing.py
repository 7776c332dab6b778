"""What the guards share: ways to put ops in front of another."""

from collections.abc import Callable
from itertools import count
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Region, SSAValue

from lazyhlo.ir import dtypes, ops
from lazyhlo.ir.functions import FuncOp
from lazyhlo.ir.module import functions_of
from lazyhlo.ir.op import LazyOp, tensor_of
from lazyhlo.ir.types import type_of
from lazyhlo.passes.framework.rewriting import insert_before
from lazyhlo.passes.planning.writing import NOT_INLINEABLE

Build = Callable[..., SSAValue]


def builder_before(anchor: LazyOp) -> Build:
    """`build(Record, *operands, **fields)` gives a new op's result. A number takes the last value's dtype."""

    def build(record: type[LazyOp], *operands: SSAValue | float, **fields: Any) -> SSAValue:
        def as_value(operand: SSAValue | float) -> SSAValue:
            if isinstance(operand, SSAValue):
                return operand
            like = next(each for each in reversed(operands) if isinstance(each, SSAValue))
            return build(ops.ConstantOp, value=np.array(operand).astype(dtypes.NUMPY[tensor_of(like).dtype]))

        return insert_before(anchor, record, *map(as_value, operands), **fields)[0]

    return build


def hide_verdict(region: Region) -> None:
    """Negate what a condition returns twice, which XLA's patterns do not see through once its simplifier is off."""
    end: Any = region.block.last_op
    build = builder_before(end)
    end.operands = [build(ops.NotOp, build(ops.NotOp, *end.operands))]


class Keeper:
    """Makes XLA store an operand in a buffer of its own, and neither fuse nor fold across it."""

    def __init__(self, module: ModuleOp) -> None:
        self.module, self.calls = module, 0
        taken = functions_of(module)
        self._names = (name for number in count() if (name := f"stored_{number}") not in taken)

    def store(self, op: LazyOp, place: int) -> None:
        """The barrier stops folding. jaxlib 0.10 drops it before it fuses, so a call follows that is not inlined."""
        build, name = builder_before(op), next(self._names)
        value = build(ops.OptimizationBarrierOp, op.operands[place])
        body = Block(arg_types=[value.type])
        body.add_op(ops.ReturnOp.build(*body.args))
        self.module.body.block.add_op(FuncOp.build(name, body, op.location))
        op.operands[place] = build(ops.CallOp, value, callee=name, result_types=[type_of(value)], extra=NOT_INLINEABLE)
        self.calls += 1
