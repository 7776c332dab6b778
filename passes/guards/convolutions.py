"""Convolutions with negative padding, and those of doubles and of integers."""

import math

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.rewriter import Rewriter

from lazyhlo.ir import dtypes, ops
from lazyhlo.ir.module import walk
from lazyhlo.ir.op import LazyOp, tensor_of
from lazyhlo.passes.framework.building import Build, shape_of

# A double holds the sum of two million products of such digits exactly.
_DIGIT_BITS = 16
_NAN_OF_DOUBLES = {"f64": math.nan, "complex<f64>": complex(math.nan, math.nan)}


def crop_first(module: ModuleOp) -> int:
    """Negative padding reads the wrong elements, so a `pad` cuts the input instead."""
    cropping = [
        op
        for op in walk(module)
        if type(op) is ops.ConvolutionOp and any(min(edges) < 0 for edges in op.attrs.padding or ())
    ]
    for op in cropping:
        _pad_outside(op)
    return len(cropping)


def _pad_outside(op: LazyOp) -> None:
    """Move the padding, and the dilation that it is counted in, of each axis that is cut."""
    image, labels = op.operands[0], op.attrs.dimension_numbers[0]
    padding = list(op.attrs.padding)
    dilations = list(op.attrs.lhs_dilation or [1] * len(padding))
    moved = {}
    for spatial, (low, high) in enumerate(op.attrs.padding):
        if min(low, high) < 0:
            moved[labels.index(str(spatial))] = (low, high, dilations[spatial] - 1)
            padding[spatial], dilations[spatial] = (0, 0), 1
    op.operands[0] = Build(op).pad(image, 0, moved)
    op.attrs = op.attrs.replace(padding=padding, lhs_dilation=dilations)


def restore_nan_of_padding(module: ModuleOp) -> int:
    """XLA's loop for doubles skips the zeros round and between the elements, which give NaN with an infinite weight."""
    found = [
        op
        for op in walk(module)
        if type(op) is ops.ConvolutionOp and tensor_of(op.result).dtype in _NAN_OF_DOUBLES and _has_zeros(op)
    ]
    for op in found:
        build, uses = Build(op).before(op.next_op), list(op.result.uses)
        nan = build.full_like(op.result, _NAN_OF_DOUBLES[tensor_of(op.result).dtype])
        restored = build(ops.SelectOp, _meets_zeros(build, op), nan, op.result)
        for use in uses:
            use.operation.operands[use.index] = restored
    return len(found)


def _zeros_of(op: ops.ConvolutionOp) -> dict[int, tuple[int, int, int]]:
    """The low, high and interior padding of each spatial axis of the input."""
    labels = op.dimension_numbers[0]
    count = len(labels) - 2
    amounts = zip(op.attrs.padding or [(0, 0)] * count, op.attrs.lhs_dilation or [1] * count, strict=True)
    return {labels.index(str(at)): (low, high, step - 1) for at, ((low, high), step) in enumerate(amounts)}


def _has_zeros(op: ops.ConvolutionOp) -> bool:
    return any(max(amounts) > 0 for amounts in _zeros_of(op).values())


def _meets_zeros(build: Build, op: ops.ConvolutionOp) -> SSAValue:
    """Where a weight that is not finite falls on padding. Without such a weight it costs only a test."""
    kernel, shape = build.convert(op.rhs, tensor_of(op.result).dtype), shape_of(op.result)
    features, never = op.dimension_numbers[1].index("i"), build.constant(False, "i1")
    taps = build.reduce(ops.OrOp, build.compare(build(ops.SubtractOp, kernel, kernel), "NE", 0), never, [features])
    taps = build.reshape(taps, [1 if at == features else size for at, size in enumerate(shape_of(kernel))])
    one_image = [1 if label == "b" else size for label, size in zip(op.dimension_numbers[2], shape, strict=True)]

    def convolved(build: Build) -> list[SSAValue]:
        zeros = _zeros_of(op)
        image = build.full([size if at in zeros else 1 for at, size in enumerate(shape_of(op.lhs))], 0, "f32")
        plain = {"padding": None, "lhs_dilation": None, "feature_group_count": 1, "batch_group_count": 1, "dtype": None}
        (count,) = build.like(op, build.pad(image, 1, zeros), build.convert(taps, "f32"), **plain)
        return [build.compare(count, "GT", 0.5)]

    has_any = build.reduce(ops.OrOp, taps, never, range(len(shape)))
    (meets,) = build.branch(has_any, convolved, lambda build: [build.full(one_image, False, "i1")])
    return build.broadcast(meets, shape, range(len(shape)))


def convolve_digits(module: ModuleOp) -> int:
    """cuDNN convolves no integers, so their digits are convolved as doubles, and the results are put together."""
    found = [
        op for op in walk(module) if type(op) is ops.ConvolutionOp and tensor_of(op.result).dtype in dtypes.INTEGER
    ]
    for op in found:
        build, dtype = Build(op), tensor_of(op.result).dtype
        shifts = range(0, dtypes.BITS[dtype], _DIGIT_BITS)
        images, kernels = ({shift: _digit(build, x, shift) for shift in shifts} for x in op.operands)
        terms = []
        for first, second in ((first, second) for first in shifts for second in shifts if first + second in shifts):
            # An algorithm that goes through a transform is off by a fraction.
            term = build(ops.RoundNearestEvenOp, *build.like(op, images[first], kernels[second], dtype=None))
            terms.append(build(ops.ShiftLeftOp, build.convert(term, "i64"), first + second))
        Rewriter.replace_op(op, [], [build.convert(build.fold(ops.AddOp, terms), dtype)])
    return len(found)


def _digit(build: Build, x: SSAValue, shift: int) -> SSAValue:
    shifted = build(ops.ShiftRightLogicalOp, build.convert(x, "i64"), shift)
    return build.convert(build(ops.AndOp, shifted, 2**_DIGIT_BITS - 1), "f64")
