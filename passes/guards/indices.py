"""XLA clamps an index in the index's own type, in which the dimension's size may not fit."""

from xdsl.dialects.builtin import ModuleOp

from lazyhlo.ir import dtypes, ops
from lazyhlo.ir.module import walk
from lazyhlo.ir.op import LazyOp, tensor_of
from lazyhlo.passes.rewriting import insert_before


def widen_indices(module: ModuleOp) -> int:
    widened = 0
    for op in walk(module):
        for place in _index_places(op):
            if dtypes.BITS[tensor_of(op.operands[place]).dtype] < 32:
                (op.operands[place],) = insert_before(op, ops.ConvertOp, op.operands[place], dtype="i32")
                widened += 1
    return widened


def _index_places(op: LazyOp) -> range:
    if type(op) in (ops.DynamicSliceOp, ops.GatherOp):
        return range(1, len(op.operands))
    if type(op) is ops.DynamicUpdateSliceOp:
        return range(2, len(op.operands))
    if type(op) is ops.ScatterOp:
        return range(middle := len(op.operands) // 2, middle + 1)
    return range(0)
