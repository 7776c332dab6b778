"""Making XLA store a value, so that it neither fuses nor folds across it."""

from itertools import count

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block

from lazyhlo.ir import ops
from lazyhlo.ir.functions import FuncOp
from lazyhlo.ir.module import functions_of
from lazyhlo.ir.op import LazyOp
from lazyhlo.ir.types import type_of
from lazyhlo.passes.planning.writing import NOT_INLINEABLE
from lazyhlo.passes.rewriting import insert_before


class Keeper:
    """Passes an operand through a function that may not be inlined. XLA could drop a barrier before it fuses."""

    def __init__(self, module: ModuleOp) -> None:
        self.module, self.calls = module, 0
        taken = functions_of(module)
        self._names = (name for number in count() if (name := f"stored_{number}") not in taken)

    def store(self, op: LazyOp, place: int) -> None:
        value, name = op.operands[place], next(self._names)
        body = Block(arg_types=[value.type])
        body.add_op(ops.ReturnOp.build(*body.args))
        self.module.body.block.add_op(FuncOp.build(name, body, op.location))
        fields = {"callee": name, "result_types": [type_of(value)], "extra": NOT_INLINEABLE}
        (op.operands[place],) = insert_before(op, ops.CallOp, value, **fields)
        self.calls += 1
