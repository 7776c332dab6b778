"""Convolutions with negative padding."""

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from lazyhlo.ir import dtypes, ops
from lazyhlo.ir.module import walk
from lazyhlo.ir.op import LazyOp, tensor_of
from lazyhlo.passes.framework.rewriting import insert_before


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
