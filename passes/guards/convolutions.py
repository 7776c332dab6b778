"""Convolutions with negative padding, and those of doubles and of integers."""

from collections.abc import Callable

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.rewriter import Rewriter

from lazyhlo.ir import dtypes, ops
from lazyhlo.ir.module import walk
from lazyhlo.ir.op import LazyOp, tensor_of
from lazyhlo.passes.framework.building import Build

# A double holds the sum of two million products of such digits exactly.
_DIGIT_BITS = 16
_DOUBLES = ("f64", "complex<f64>")


def crop_first(module: ModuleOp) -> int:
    """Negative padding reads the wrong elements, so a `pad` cuts the input instead."""
    return sum(_pad_outside(op, lambda amounts: min(amounts) < 0) for op in _convolutions(module))


def pad_doubles_first(module: ModuleOp) -> int:
    """XLA's loop for doubles skips the padding, whose zeros would give NaN with an infinity of the kernel."""
    return sum(_pad_outside(op, any) for op in _convolutions(module) if tensor_of(op.results[0]).dtype in _DOUBLES)


def _convolutions(module: ModuleOp) -> list[ops.ConvolutionOp]:
    return [op for op in walk(module) if type(op) is ops.ConvolutionOp]


def _pad_outside(op: LazyOp, is_moved: Callable[[tuple[int, int, int]], bool]) -> bool:
    """Leave some axes' low, high and interior padding to a `pad`. Say whether there were any."""
    image, labels = op.operands[0], op.attrs.dimension_numbers[0]
    padding = list(op.attrs.padding or [(0, 0)] * (len(labels) - 2))
    dilations = list(op.attrs.lhs_dilation or [1] * len(padding))
    moved = {}
    for spatial, (low, high) in enumerate(padding):
        if is_moved(amounts := (low, high, dilations[spatial] - 1)):
            moved[labels.index(str(spatial))] = amounts
            padding[spatial], dilations[spatial] = (0, 0), 1
    if moved:
        op.operands[0] = Build(op).pad(image, 0, moved)
        op.attrs = op.attrs.replace(padding=padding, lhs_dilation=dilations)
    return bool(moved)


def convolve_digits(module: ModuleOp) -> int:
    """cuDNN convolves no integers, so their digits are convolved as doubles, and the results are put together."""
    found = [op for op in _convolutions(module) if tensor_of(op.result).dtype in dtypes.INTEGER]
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
