"""Simplify ops in ways that keep every bit of every result.

    %a = lazy.transpose %x {permutation = [1, 0]}
    %b = lazy.transpose %a {permutation = [1, 0]}       %b becomes %x

Float arithmetic is left alone: x + 0.0 turns -0.0 into 0.0, x * 0.0 is NaN for inf, and x * 1.0 flushes a subnormal.
An op with extra attributes, such as a sharding, is left alone too. `dce` removes what becomes unused.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from lazyhlo.ir import dtypes, ops
from lazyhlo.ir.module import functions_of, graph_of
from lazyhlo.ir.op import LazyOp, tensor_of
from lazyhlo.ir.types import type_of
from lazyhlo.ir.xdsl_adapter import operands_of
from lazyhlo.passes.framework.rewriting import insert_before, keeping_result_spaces, sweep
from lazyhlo.passes.framework.statistics import count
from lazyhlo.passes.framework.typed_pass import TypedPass


@dataclass(frozen=True)
class Canonicalize(TypedPass):
    """Simplify ops in ways that keep every bit of every result."""

    name = "canonicalize"

    def apply_typed(self, op: ModuleOp) -> None:
        with keeping_result_spaces(graph_of(op)):
            for function in functions_of(op).values():
                count("ops simplified", sweep(function.body, _simplify))


def _simplify(op: LazyOp) -> Sequence[SSAValue] | None:
    rule = _RULES.get(type(op))
    value = rule(op) if rule and not op.attrs.extra else None
    # The value must be able to stand in for the result: an operand that the op broadcasts cannot.
    return [value] if value is not None and type_of(value) is type_of(op.result) else None


def _producer(value: SSAValue, record: type[LazyOp]) -> Any:
    owner = value.owner
    return owner if type(owner) is record and not owner.attrs.extra else None


def _same_type_is_identity(op: LazyOp) -> SSAValue | None:
    return operands_of(op)[0]


def _involution(op: LazyOp) -> SSAValue | None:
    inner = _producer(operands_of(op)[0], type(op))
    # XLA widens the narrow floats to negate them, which does not keep the bits of a NaN.
    return operands_of(inner)[0] if inner and tensor_of(op.result).dtype in _EXACT_NEGATION else None


def _reshape(op: LazyOp) -> SSAValue | None:
    (source,) = operands_of(op)
    if inner := _producer(source, ops.ReshapeOp):
        (source,) = operands_of(inner)
        if type_of(source) is not type_of(op.result):
            return insert_before(op, ops.ReshapeOp, source, shape=op.attrs.shape)[0]
    return source


def _transpose(op: LazyOp) -> SSAValue | None:
    (source,), order = operands_of(op), op.attrs.permutation
    if inner := _producer(source, ops.TransposeOp):
        (source,), order = operands_of(inner), tuple(inner.attrs.permutation[axis] for axis in order)
    if order == tuple(range(len(order))):
        return source
    return insert_before(op, ops.TransposeOp, source, permutation=order)[0] if inner else None


def _broadcast(op: LazyOp) -> SSAValue | None:
    (source,), axes = operands_of(op), op.attrs.broadcast_dimensions
    if inner := _producer(source, ops.BroadcastInDimOp):
        (source,), axes = operands_of(inner), tuple(axes[axis] for axis in inner.attrs.broadcast_dimensions)
    if type_of(source) is type_of(op.result) and axes == tuple(range(len(axes))):
        return source
    if inner:
        return insert_before(op, ops.BroadcastInDimOp, source, shape=op.attrs.shape, broadcast_dimensions=axes)[0]
    return None


def _concatenate(op: LazyOp) -> SSAValue | None:
    return operands_of(op)[0] if len(operands_of(op)) == 1 else None


def _get_tuple_element(op: LazyOp) -> SSAValue | None:
    packed = _producer(operands_of(op)[0], ops.TupleOp)
    return operands_of(packed)[op.attrs.index] if packed else None


def _select(op: LazyOp) -> SSAValue | None:
    predicate, on_true, on_false = operands_of(op)
    choice = _splat(predicate)
    return None if choice is None else on_true if choice else on_false


def _neutral_operand(neutral: int, sides: tuple[int, ...], op: LazyOp) -> SSAValue | None:
    operands = operands_of(op)
    if tensor_of(op.result).dtype in dtypes.INTEGER:
        for side in sides:
            if _splat(operands[side]) == neutral:
                return operands[1 - side]
    return None


def _splat(value: SSAValue) -> int | None:
    """The one integer that a constant, or a broadcast of it, holds everywhere."""
    if spread := _producer(value, ops.BroadcastInDimOp):
        (value,) = operands_of(spread)
    constant = _producer(value, ops.ConstantOp)
    return int(constant.attrs.value.to_array().flat[0]) if constant and constant.attrs.value.is_splat else None


_EXACT_NEGATION = dtypes.BOOL | dtypes.INTEGER | {"f32", "f64"}
_RULES: dict[type[LazyOp], Callable[[LazyOp], SSAValue | None]] = {
    ops.ConvertOp: _same_type_is_identity,
    ops.BitcastConvertOp: _same_type_is_identity,
    ops.SliceOp: _same_type_is_identity,
    ops.NegateOp: _involution,
    ops.NotOp: _involution,
    ops.ReshapeOp: _reshape,
    ops.TransposeOp: _transpose,
    ops.BroadcastInDimOp: _broadcast,
    ops.ConcatenateOp: _concatenate,
    ops.GetTupleElementOp: _get_tuple_element,
    ops.SelectOp: _select,
    ops.AddOp: partial(_neutral_operand, 0, (1, 0)),
    ops.SubtractOp: partial(_neutral_operand, 0, (1,)),
    ops.MultiplyOp: partial(_neutral_operand, 1, (1, 0)),
    ops.DivideOp: partial(_neutral_operand, 1, (1,)),
}
