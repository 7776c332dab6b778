"""Sorts that XLA takes for a `top_k`, or whose elements it cannot address."""

from typing import Any

from xdsl.dialects.builtin import ModuleOp

from lazyhlo.ir import dtypes, ops
from lazyhlo.ir.module import walk
from lazyhlo.ir.op import LazyOp, tensor_of
from lazyhlo.ir.xdsl_adapter import set_type
from lazyhlo.passes.framework.building import Build
from lazyhlo.passes.guards.editing import hide_verdict


def keep_equal_zeros(module: ModuleOp) -> int:
    """XLA's `top_k` puts 0.0 before -0.0, also where it stands in for a sort that takes them as equal."""
    sorts = [op for op in walk(module) if type(op) is ops.SortOp and _is_one_float_comparison(op)]
    for op in sorts:
        hide_verdict(op.regions[0])
    return len(sorts)


def _is_one_float_comparison(sort: LazyOp) -> bool:
    end: Any = sort.regions[0].block.last_op
    test = end.operands[0].owner
    is_partial = type(test) is ops.CompareOp and test.attrs.compare_type != "TOTALORDER"
    return is_partial and tensor_of(test.operands[0]).dtype in dtypes.FLOAT


def sort_whole_bytes(module: ModuleOp) -> int:
    """Sorting 2-bit integers corrupts the heap."""
    widened = 0
    for op in walk(module):
        for place, operand in enumerate(op.operands if type(op) is ops.SortOp else ()):
            if dtypes.BITS[narrow := tensor_of(operand).dtype] == 2:
                op.operands[place] = Build(op)(ops.ConvertOp, operand, dtype="i8")
                for value in (*op.regions[0].block.args[2 * place : 2 * place + 2], op.results[place]):
                    uses = list(value.uses)
                    set_type(value, tensor_of(value).with_dtype("i8").attr)
                    anchor = op.next_op if value.owner is op else op.regions[0].block.first_op
                    restored = Build(anchor)(ops.ConvertOp, value, dtype=narrow)
                    for use in uses:
                        use.operation.operands[use.index] = restored
                widened += 1
    return widened
