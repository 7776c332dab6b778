"""Ops that do nothing, and pairs that do the work of one. Every bit of every result is kept.

Float arithmetic is left alone: x + 0.0 turns -0.0 into 0.0, x * 0.0 is NaN for inf, and x * 1.0 flushes a subnormal.
"""

from typing import Any

from xdsl.ir import SSAValue

from lazyhlo.ir import dtypes, ops
from lazyhlo.ir.op import LazyOp, tensor_of
from lazyhlo.ir.types import type_of
from lazyhlo.passes.framework.building import Build, shape_of
from lazyhlo.passes.framework.matching import is_all, made_by, splat_of
from lazyhlo.passes.framework.rules import Family

family = Family()

# XLA widens the narrow floats to negate them, which does not keep the bits of a NaN.
_EXACT_NEGATION = dtypes.BOOL | dtypes.INTEGER | {"f32", "f64"}
# For each op, its neutral element and the places at which it is neutral.
NEUTRAL: dict[type, tuple[int, tuple[int, ...]]] = {
    ops.AddOp: (0, (1, 0)),
    ops.SubtractOp: (0, (1,)),
    ops.MultiplyOp: (1, (1, 0)),
    ops.DivideOp: (1, (1,)),
}


@family.rule(ops.ConvertOp, ops.BitcastConvertOp, ops.SliceOp, ops.ReshapeOp, ops.DynamicSliceOp, ops.ConcatenateOp)
def drop_no_op(op: LazyOp, build: Build) -> SSAValue | None:
    """A conversion, reshape, slice or concatenation whose operand has the result's type is that operand."""
    return op.operands[0] if type_of(op.operands[0]) is type_of(op.result) else None


@family.rule(ops.NegateOp, ops.NotOp)
def cancel_involutions(op: ops.NegateOp | ops.NotOp, build: Build) -> SSAValue | None:
    """`-(-x)` and `~~x` are `x`."""
    inner = made_by(op.operand, type(op))
    return inner.operand if inner and tensor_of(op.result).dtype in _EXACT_NEGATION else None


@family.rule(ops.ReshapeOp)
def join_reshapes(op: ops.ReshapeOp, build: Build) -> SSAValue | None:
    """Two reshapes are one."""
    inner = made_by(op.operand, ops.ReshapeOp)
    return build.reshape(inner.operand, op.shape) if inner else None


@family.rule(ops.TransposeOp)
def join_transposes(op: ops.TransposeOp, build: Build) -> SSAValue | None:
    """Two transposes are one, or none."""
    if inner := made_by(op.operand, ops.TransposeOp):
        return build.transpose(inner.operand, [inner.permutation[axis] for axis in op.permutation])
    return op.operand if list(op.permutation) == sorted(op.permutation) else None


@family.rule(ops.BroadcastInDimOp)
def join_broadcasts(op: ops.BroadcastInDimOp, build: Build) -> SSAValue | None:
    """Two broadcasts are one, or none."""
    axes = op.broadcast_dimensions
    if inner := made_by(op.operand, ops.BroadcastInDimOp):
        return build.broadcast(inner.operand, op.shape, [axes[axis] for axis in inner.broadcast_dimensions])
    return op.operand if shape_of(op.operand) == op.shape and list(axes) == sorted(axes) else None


@family.rule(ops.GetTupleElementOp)
def unpack_tuple(op: Any, build: Build) -> SSAValue | None:
    """An element of a tuple that was just built is the value that went in."""
    packed = made_by(op.operands[0], ops.TupleOp)
    return packed.operands[op.attrs.index] if packed else None


@family.rule(ops.SelectOp)
def select_by_constant(op: ops.SelectOp, build: Build) -> SSAValue | None:
    """A select on a constant condition is one of its choices."""
    choice = splat_of(op.pred)
    return None if choice is None else op.on_true if choice else op.on_false


@family.rule(*NEUTRAL)
def drop_neutral_integer(op: LazyOp, build: Build) -> SSAValue | None:
    """For integers `x + 0`, `x - 0`, `x * 1` and `x / 1` are `x`."""
    return beside_neutral(op) if tensor_of(op.result).dtype in dtypes.INTEGER else None


def beside_neutral(op: LazyOp) -> SSAValue | None:
    """The operand of `op` whose other operand is the neutral element."""
    neutral, places = NEUTRAL[type(op)]
    return next((op.operands[1 - place] for place in places if is_all(op.operands[place], neutral)), None)
