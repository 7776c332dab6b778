"""Run each gradient of a pooling in a loop, over pieces of a dimension that its windows do not span.

    %y = lazy.select_and_scatter %x, %g, %zero      becomes     a lazy.while whose body does that for an eighth of
                                                                the images, and writes the piece into %y

XLA:CPU takes six times the operand's memory for the whole op.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Region, SSAValue

from lazyhlo.ir import dtypes, ops
from lazyhlo.ir.module import graph_of
from lazyhlo.ir.op import LazyOp, tensor_of
from lazyhlo.ir.types import types_of
from lazyhlo.ir.xdsl_adapter import append_op, operands_of
from lazyhlo.passes.framework.rewriting import insert_before, sweep
from lazyhlo.passes.framework.statistics import count
from lazyhlo.passes.framework.typed_pass import TypedPass

_PIECES = 8


@dataclass(frozen=True)
class SplitPooling(TypedPass):
    """Run each gradient of a pooling in pieces."""

    name = "split-pooling"

    def apply_typed(self, op: ModuleOp) -> None:
        count("poolings split", sweep(graph_of(op).body, _loop_over_images))


def _loop_over_images(op: LazyOp) -> Sequence[SSAValue] | None:
    if not isinstance(op, ops.SelectAndScatterOp) or op.attrs.extra or (axis := _batch_axis(op)) is None:
        return None
    operand, source, initial = operands_of(op)
    result = tensor_of(op.result)
    size = result.shape[axis]
    length = next(length for length in range(min(max(size // _PIECES, 1), 2**16), 0, -1) if size % length == 0)
    (nothing,) = insert_before(op, ops.ConstantOp, value=np.zeros((), dtypes.NUMPY[result.dtype]))
    variables = [_index(op, 0), *insert_before(op, ops.BroadcastInDimOp, nothing, shape=result.shape)]

    condition, end = _block_like(variables)
    end.operands = insert_before(end, ops.CompareOp, condition.args[0], _index(end, size), comparison_direction="LT")

    body, end = _block_like(variables)
    start, whole = body.args
    corner = [start if dimension == axis else _index(end, 0) for dimension in range(result.rank)]
    parts = []
    for value in (operand, source):
        sizes = [length if dimension == axis else full for dimension, full in enumerate(tensor_of(value).shape)]
        parts.append(insert_before(end, ops.DynamicSliceOp, value, *corner, slice_sizes=sizes)[0])
    regions = [region.clone() for region in op.regions]
    piece_types = [result.with_shape(tensor_of(parts[0]).shape)]
    piece = ops.SelectAndScatterOp.make([*parts, initial], op.attrs, piece_types, regions, op.location)
    body.insert_op_before(piece, end)
    end.operands = [
        *insert_before(end, ops.AddOp, start, _index(end, length)),
        *insert_before(end, ops.DynamicUpdateSliceOp, whole, piece.result, *corner),
    ]
    return insert_before(op, ops.WhileOp, *variables, regions=[Region(condition), Region(body)])[1:]


def _batch_axis(op: LazyOp) -> int | None:
    """A dimension along which the windows are single elements."""
    shape, attrs = tensor_of(op.result).shape, op.attrs
    unpooled = [
        axis
        for axis, size in enumerate(shape)
        if 1 < size < 2**31
        and attrs.window_dimensions[axis] == 1
        and (not attrs.window_strides or attrs.window_strides[axis] == 1)
        and (not attrs.padding or not any(attrs.padding[axis]))
    ]
    return max(unpooled, key=lambda axis: min(shape[axis], _PIECES), default=None)


def _block_like(variables: Sequence[SSAValue]) -> tuple[Block, LazyOp]:
    block, end = Block(arg_types=[type_.attr for type_ in types_of(variables)]), ops.ReturnOp.build()
    append_op(block, end)
    return block, end


def _index(anchor: LazyOp, value: int) -> SSAValue:
    return insert_before(anchor, ops.ConstantOp, value=np.array(value, np.int32))[0]
