"""Ops that take sizes as operands. Their result has a static `shape`, with which those operands must agree."""

from collections.abc import Sequence
from typing import Any

from lazyhlo.ir import dtypes
from lazyhlo.ir.attrs import Attrs
from lazyhlo.ir.errors import require
from lazyhlo.ir.fields import Int, Ints, ResultDtype, ResultShape, optional
from lazyhlo.ir.op import LazyOp, Operands, Regions, Results
from lazyhlo.ir.operands import Operand
from lazyhlo.ir.ops.constants import iota_type
from lazyhlo.ir.ops.constraints import (
    check_at_least,
    check_dimensions,
    check_dtype,
    check_index_vector,
    check_length,
    check_same_dtype,
    check_type,
    sizes_at,
)
from lazyhlo.ir.ops.convolution import ConvolvingOp, convolution_type
from lazyhlo.ir.ops.indexing import GatheringOp, check_gather_dimensions, check_slices
from lazyhlo.ir.ops.shapes import broadcast_in_dim, reshaped
from lazyhlo.ir.ops.slicing import check_box
from lazyhlo.ir.types import Tensor


class DynamicReshapeOp(LazyOp):
    """`reshape`, with the shape also given as the second operand."""

    name = "lazy.dynamic_reshape"
    operand = Operand()
    output_shape = Operand()
    shape = ResultShape()

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        check_index_vector("the shape operand", operands[1], len(attrs.shape))
        return [reshaped(operands[0], attrs.shape)]


class DynamicBroadcastInDimOp(LazyOp):
    """`broadcast_in_dim`, with the shape also given as the second operand."""

    name = "lazy.dynamic_broadcast_in_dim"
    operand = Operand()
    output_dimensions = Operand()
    shape = ResultShape()
    broadcast_dimensions = Ints(default=())
    known_expanding_dimensions = optional(Ints())
    known_nonexpanding_dimensions = optional(Ints())

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        operand, sizes = operands
        check_index_vector("the shape operand", sizes, len(attrs.shape))
        known = (attrs.known_expanding_dimensions or ()) + (attrs.known_nonexpanding_dimensions or ())
        check_dimensions("known_expanding_dimensions + known_nonexpanding_dimensions", known, operand.rank, operand)
        return [broadcast_in_dim(operand, attrs.shape, attrs.broadcast_dimensions)]


class DynamicIotaOp(LazyOp):
    """`iota`, with the shape also given as the operand."""

    name = "lazy.dynamic_iota"
    output_shape = Operand()
    shape = ResultShape()
    dtype = ResultDtype()
    iota_dimension = Int(default=0)

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        check_index_vector("the shape operand", operands[0], len(attrs.shape))
        return [iota_type(attrs)]


class DynamicPadOp(LazyOp):
    """`pad`, with the low, high and interior paddings as its last three operands."""

    name = "lazy.dynamic_pad"
    operand = Operand()
    padding_value = Operand()
    edge_padding_low = Operand()
    edge_padding_high = Operand()
    interior_padding = Operand()
    shape = ResultShape()

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        operand, value, *paddings = operands
        check_type("the padding value", value, operand.with_shape(()))
        _check_vectors("paddings", paddings, operand)
        return [_declared(operand.dtype, operand.rank, attrs)]


class RealDynamicSliceOp(LazyOp):
    """`slice`, with the starts, limits and strides as its last three operands."""

    name = "lazy.real_dynamic_slice"
    operand = Operand()
    start_indices = Operand()
    limit_indices = Operand()
    strides = Operand()
    shape = ResultShape()

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        operand, *bounds = operands
        _check_vectors("starts, limits and strides", bounds, operand)
        check_box("shape", attrs.shape, operand)
        return [operand.with_shape(attrs.shape)]


class DynamicGatherOp(GatheringOp):
    """`gather`, with the slice sizes as the third operand."""

    name = "lazy.dynamic_gather"
    operand = Operand()
    start_indices = Operand()
    slice_sizes = Operand()
    shape = ResultShape()

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        operand, indices, sizes = operands
        batch = check_gather_dimensions(operand, indices, attrs)
        check_index_vector("the slice sizes", sizes, operand.rank)
        result = _declared(operand.dtype, len(batch) + len(attrs.offset_dims), attrs)
        check_slices(
            result, attrs.offset_dims, batch, operand, attrs.collapsed_slice_dims + attrs.operand_batching_dims
        )
        return [result]


class DynamicConvOp(ConvolvingOp):
    """`convolution`, with the padding as the third operand."""

    name = "lazy.dynamic_conv"
    lhs = Operand()
    rhs = Operand()
    padding = Operand()
    shape = ResultShape()

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        unpadded, padding = convolution_type(operands, attrs), operands[2]
        check_dtype("the padding", padding, dtypes.INTEGER)
        check_type("the padding", padding, padding.with_shape([unpadded.rank - 2, 2]))
        result = _declared(unpadded.dtype, unpadded.rank, attrs)
        fixed = [attrs.dimension_numbers[2].index(label) for label in "bf"]
        given, wanted = sizes_at(result, fixed), sizes_at(unpadded, fixed)
        require(given == wanted, f"has the batch and feature sizes {given} in shape, but its operands give {wanted}")
        return [result]

    @classmethod
    def flops(cls, operands: Operands, attrs: Attrs, results: Sequence[Any]) -> int:
        output_features = operands[1].shape[attrs.dimension_numbers[1].index("o")]
        return 2 * results[0].size * operands[1].size // max(output_features, 1)


def _check_vectors(what: str, vectors: Sequence[Tensor], operand: Tensor) -> None:
    check_same_dtype(f"its {what}", vectors)
    for vector in vectors:
        check_index_vector(f"each of its {what}", vector, operand.rank)


def _declared(dtype: str, rank: int, attrs: Attrs) -> Tensor:
    check_length("shape", attrs.shape, rank)
    check_at_least("shape", attrs.shape, 0)
    return Tensor(attrs.shape, dtype)
