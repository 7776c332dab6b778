"""Ops that rearrange elements and compute nothing."""

from collections.abc import Sequence

from lazyhlo.ir.attrs import Attrs
from lazyhlo.ir.errors import require
from lazyhlo.ir.fields import Int, Ints, ResultShape
from lazyhlo.ir.op import LazyOp, Operands, Regions, Results
from lazyhlo.ir.operands import Operand
from lazyhlo.ir.ops.constraints import (
    check_at_least,
    check_dimension,
    check_dimensions,
    check_extents,
    check_length,
    check_type,
    sizes_at,
)
from lazyhlo.ir.types import Tensor


class ReshapeOp(LazyOp):
    """The same elements, in row-major order, under another shape."""

    name = "lazy.reshape"
    operand = Operand()
    shape = ResultShape()

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        return [reshaped(operands[0], attrs.shape)]


class TransposeOp(LazyOp):
    """Dimension `i` of the result is dimension `permutation[i]` of the operand."""

    name = "lazy.transpose"
    operand = Operand()
    permutation = Ints()

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        (operand,) = operands
        check_length("permutation", attrs.permutation, operand.rank)
        check_dimensions("permutation", attrs.permutation, operand.rank, operand)
        return [operand.with_shape(sizes_at(operand, attrs.permutation))]


class BroadcastInDimOp(LazyOp):
    """Repeats the operand to fill `shape`. Its dimension `i` becomes dimension `broadcast_dimensions[i]`."""

    name = "lazy.broadcast_in_dim"
    operand = Operand()
    shape = ResultShape()
    broadcast_dimensions = Ints(default=())

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        return [broadcast_in_dim(operands[0], attrs.shape, attrs.broadcast_dimensions)]


class ReverseOp(LazyOp):
    """Reverses the order of the elements along `dimensions`."""

    name = "lazy.reverse"
    operand = Operand()
    dimensions = Ints()

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        check_dimensions("dimensions", attrs.dimensions, operands[0].rank, operands[0])
        return operands


class PadOp(LazyOp):
    """Puts its second operand, a scalar, around and between the elements. Negative edge padding cuts."""

    name = "lazy.pad"
    operand = Operand()
    padding_value = Operand()
    edge_padding_low = Ints()
    edge_padding_high = Ints()
    interior_padding = Ints()

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        operand, value = operands
        check_type("the padding value", value, operand.with_shape(()))
        for field in cls.fields:
            check_length(field.name, getattr(attrs, field.name), operand.rank)
            check_extents(field.name, getattr(attrs, field.name))
        check_at_least("interior_padding", attrs.interior_padding, 0)
        paddings = zip(
            operand.shape, attrs.edge_padding_low, attrs.edge_padding_high, attrs.interior_padding, strict=True
        )
        shape = [low + size + max(size - 1, 0) * interior + high for size, low, high, interior in paddings]
        require(min(shape, default=0) >= 0, f"cuts more than there is: {operand} would get the shape {shape}")
        return [operand.with_shape(shape)]


class GetDimensionSizeOp(LazyOp):
    """The size of one dimension, as an i32 scalar."""

    name = "lazy.get_dimension_size"
    operand = Operand()
    dimension = Int()

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        check_dimension("dimension", attrs.dimension, operands[0])
        size = operands[0].shape[attrs.dimension]
        require(size < 2**31, f"gives an i32, which cannot hold the size {size}")
        return [Tensor((), "i32")]


def reshaped(operand: Tensor, shape: Sequence[int]) -> Tensor:
    check_at_least("shape", shape, 0)
    result = operand.with_shape(shape)
    require(result.size == operand.size, f"turns {operand} into {result}, but {operand.size} != {result.size} elements")
    return result


def broadcast_in_dim(operand: Tensor, shape: Sequence[int], dimensions: Sequence[int]) -> Tensor:
    check_at_least("shape", shape, 0)
    result = operand.with_shape(shape)
    check_length("broadcast_dimensions", dimensions, operand.rank)
    check_dimensions("broadcast_dimensions", dimensions, result.rank, result)
    for source, (size, target) in enumerate(zip(operand.shape, dimensions, strict=True)):
        require(
            size in (1, shape[target]),
            f"maps dimension {source} of {operand} to dimension {target} of {result}, but {size} != {shape[target]}",
        )
    return result
