"""Ops that XLA evaluates wrongly while it compiles, when it finds their operands to be constant."""

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from lazyhlo.ir import dtypes, ops
from lazyhlo.ir.module import walk
from lazyhlo.ir.op import LazyOp, tensor_of
from lazyhlo.passes.guards.keeper import Keeper
from lazyhlo.passes.rewriting import insert_before


def avoid_the_origin(module: ModuleOp) -> int:
    """`atan2(0, 0)` is folded to NaN. The angle is the same with an infinity of the sign of x."""
    angles = [op for op in walk(module) if type(op) is ops.Atan2Op and tensor_of(op.result).dtype in dtypes.FLOAT]
    for op in angles:
        op.operands[1] = _away_from_the_origin(op)
    return len(angles)


def _away_from_the_origin(op: LazyOp) -> SSAValue:
    y, x = op.operands
    zero, one = (
        insert_before(op, ops.ConstantOp, value=np.array(n, dtypes.NUMPY[tensor_of(x).dtype]))[0] for n in (0, 1)
    )
    are_zero = [insert_before(op, ops.CompareOp, side, zero, comparison_direction="EQ")[0] for side in (y, x)]
    (at_origin,), (infinity,) = insert_before(op, ops.AndOp, *are_zero), insert_before(op, ops.DivideOp, one, x)
    return insert_before(op, ops.SelectOp, at_origin, infinity, x)[0]


def unpack_at_run_time(module: ModuleOp) -> int:
    """The folder takes each element that is narrower than a byte to fill one."""
    keeper = Keeper(module)
    for op in walk(module):
        if type(op) is ops.BitcastConvertOp:
            narrow, wide = sorted(dtypes.BITS[tensor_of(value).dtype] for value in (*op.operands, op.result))
            if narrow < min(wide, 8):
                keeper.store(op, 0)
    return keeper.calls
