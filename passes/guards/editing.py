"""What the guards share: ways to hide a value from XLA."""

from itertools import count
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Region, SSAValue

from lazyhlo.ir import ops
from lazyhlo.ir.functions import FuncOp
from lazyhlo.ir.module import functions_of
from lazyhlo.ir.op import LazyOp
from lazyhlo.ir.types import Type, type_of
from lazyhlo.passes.framework.building import Build
from lazyhlo.passes.framework.rewriting import sweep
from lazyhlo.passes.planning.writing import NOT_INLINEABLE


def hide_verdict(region: Region) -> None:
    """Negate what a condition returns twice, which XLA's patterns do not see through once its simplifier is off."""
    end: Any = region.block.last_op
    build = Build(end)
    end.operands = [build(ops.NotOp, build(ops.NotOp, *end.operands))]


class Keeper:
    """Makes XLA store a value in a buffer of its own, by a call that is not inlined and does nothing."""

    def __init__(self, module: ModuleOp) -> None:
        self.module, self.calls = module, 0
        taken = functions_of(module)
        self._unused_names = (name for number in count() if (name := f"stored_{number}") not in taken)
        self._names: dict[Type, str] = {}

    def stored(self, build: Build, value: SSAValue) -> SSAValue:
        type_ = type_of(value)
        if type_ not in self._names:
            self._names[type_], body = next(self._unused_names), Block(arg_types=[value.type])
            body.add_op(ops.ReturnOp.build(*body.args))
            self.module.body.block.add_op(FuncOp.build(self._names[type_], body, build.anchor.location))
        self.calls += 1
        return build(ops.CallOp, value, callee=self._names[type_], result_types=[type_], extra=NOT_INLINEABLE)

    def store(self, op: LazyOp, place: int) -> None:
        """Store an operand of `op`. The barrier stops folding, but jaxlib 0.10 drops it before it fuses."""
        build = Build(op)
        op.operands[place] = self.stored(build, build(ops.OptimizationBarrierOp, op.operands[place]))


def store_materialized(module: ModuleOp) -> int:
    """`lazy.materialize` lowers to a barrier, which jaxlib 0.10 drops before it fuses."""
    keeper = Keeper(module)

    def as_call(op: LazyOp) -> list[SSAValue] | None:
        return [keeper.stored(Build(op), op.operand)] if isinstance(op, ops.MaterializeOp) else None

    return sum(sweep(function.body, as_call) for function in functions_of(module).values())
