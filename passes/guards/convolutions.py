"""Convolutions that XLA gets wrong, or runs very slowly without its simplifier."""

import math

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from lazyhlo.ir import dtypes, ops
from lazyhlo.ir.module import walk
from lazyhlo.ir.op import LazyOp, tensor_of
from lazyhlo.ir.xdsl_adapter import erase_op
from lazyhlo.passes.framework.rewriting import insert_before

_ROLES_SWAPPED = ({"o": "b", "i": "f"}, {"b": "o", "f": "i"}, {"b": "f", "f": "b"})


def slide_the_smaller(module: ModuleOp) -> int:
    """Swap the operands where the kernel is the larger, as in a transposed convolution's weight gradient.

    This is the simplifier's one rule that a program cannot do without: a U-Net's step is 45 times slower otherwise.
    """
    large = [op for op in walk(module) if type(op) is ops.ConvolutionOp and _has_larger_kernel(op)]
    for op in large:
        _swap_operands(op)
    return len(large)


def _sides(op: LazyOp) -> list[list[int]]:
    """The spatial sizes of the input, the kernel and the result."""
    return [
        [tensor_of(value).shape[labels.index(str(axis))] for axis in range(len(labels) - 2)]
        for value, labels in zip((*op.operands, op.result), op.attrs.dimension_numbers, strict=True)
    ]


def _has_larger_kernel(op: LazyOp) -> bool:
    attrs, (image, kernel, result) = op.attrs, map(math.prod, _sides(op))
    is_plain = attrs.feature_group_count == attrs.batch_group_count == 1 and not any(attrs.window_reversal or ())
    return is_plain and set(attrs.window_strides or ()) <= {1} and kernel > image > 0 and result > 0


def _swap_operands(op: LazyOp) -> None:
    attrs, (image, kernel, result) = op.attrs, _sides(op)
    spreads, dilations = (each or [1] * len(image) for each in (attrs.lhs_dilation, attrs.rhs_dilation))
    padding = []
    for axis, (low, _) in enumerate(attrs.padding or [(0, 0)] * len(image)):
        overhang = (image[axis] - 1) * spreads[axis] - (kernel[axis] - 1) * dilations[axis]
        padding.append((result[axis] - 1 - low, overhang + low))
    first, second, third = attrs.dimension_numbers
    layouts = [
        [roles.get(label, label) for label in labels]
        for roles, labels in zip(_ROLES_SWAPPED, (second, first, third), strict=True)
    ]
    fields = {field.name: getattr(attrs, field.name) for field in op.fields} | {
        "dimension_numbers": layouts,
        "padding": padding,
        "lhs_dilation": dilations,
        "rhs_dilation": spreads,
        "precision_config": attrs.precision_config and attrs.precision_config[::-1],
    }
    mirrored = insert_before(op, ops.ConvolutionOp, *reversed(op.operands), **fields)
    axes = [axis for axis, label in enumerate(third) if label.isdigit()]
    op.result.replace_all_uses_with(*insert_before(op, ops.ReverseOp, *mirrored, extra=attrs.extra, dimensions=axes))
    erase_op(op)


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
    moved = [(0, 0, 0)] * len(labels)
    for spatial, (low, high) in enumerate(op.attrs.padding):
        if min(low, high) < 0:
            moved[labels.index(str(spatial))] = (low, high, dilations[spatial] - 1)
            padding[spatial], dilations[spatial] = (0, 0), 1
    lows, highs, gaps = zip(*moved, strict=True)
    (zero,) = insert_before(op, ops.ConstantOp, value=np.zeros((), dtypes.NUMPY[tensor_of(image).dtype]))
    edges = {"edge_padding_low": lows, "edge_padding_high": highs, "interior_padding": gaps}
    (op.operands[0],) = insert_before(op, ops.PadOp, image, zero, **edges)
    op.attrs = op.attrs.replace(padding=padding, lhs_dilation=dilations)
