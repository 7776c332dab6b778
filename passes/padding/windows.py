"""Convolutions and pooling. Masked padding is like the op's own, so the true result begins the longer one."""

import math
from collections.abc import Sequence
from typing import Any

from xdsl.ir import SSAValue

from lazyhlo.ir import dtypes, ops
from lazyhlo.ir.op import LazyOp, tensor_of
from lazyhlo.ir.ops.reduction import combiner_of
from lazyhlo.ir.ops.windows import Window, slide
from lazyhlo.passes.framework.building import Build, shape_of
from lazyhlo.passes.padding.boxes import axes_after, changed, room_for, shifted
from lazyhlo.passes.padding.padder import Padder, Values, roomiest
from lazyhlo.passes.padding.sizes import CannotPad, Product, Size, Sizes, plain_axis

_ALONE = (1, 1, 1, 1, 0, 0)
"""A window, without its base, that is the one element at its own position."""


def windows_of(op: LazyOp) -> list[tuple[int, int, Window]]:
    """Each window, with its dimension in the first operand and in the result."""
    shape = shape_of(op.operands[0])
    if not isinstance(op, ops.ConvolutionOp):
        dilations = ("base_dilations", "window_dilations") if isinstance(op, ops.ReduceWindowOp) else ()
        return [(at, at, each) for at, each in enumerate(slide(shape, op.attrs.window_dimensions, op.attrs, dilations))]
    image, kernel, result = _spatial(op)
    bases, sizes = [shape[at] for at in image], [shape_of(op.rhs)[at] for at in kernel]
    return list(zip(image, result, slide(bases, sizes, op.attrs, ("lhs_dilation", "rhs_dilation")), strict=True))


def _spatial(op: ops.ConvolutionOp) -> list[list[int]]:
    return [[labels.index(str(at)) for at in range(len(labels) - 2)] for labels in op.dimension_numbers]


def _fitted(
    p: Padder, x: SSAValue, at: int, window: Window, low: Size | None, room: int, fill: SSAValue
) -> tuple[SSAValue, Window]:
    """A masked operand and the window that has `room` positions in it. `low` is its low padding, if that varies."""
    length = (room - 1) * window.stride + window.span
    if low:
        # Padding that keeps a size the same varies by less than a stride.
        most = window.low + max(window.stride, window.base_dilation, window.dilation)
        x = shifted(p, x, at, fill, low, most, window.base_dilation - 1, length)
        window = window._replace(low=0, base_dilation=1)
    window = window._replace(base=shape_of(x)[at])
    return x, window._replace(high=length - window.low - window.dilated_base)


def reduce_window(p: Padder, op: ops.ReduceWindowOp, operands: Values, sizes: Sizes) -> Values:
    count, every = len(op.inputs), range(len(sizes))
    xs, fills = p.aligned(operands[:count], every), operands[count:]
    windows = [window for *_, window in windows_of(op)]
    edges, lengths = p.marks.varying(op, "padding"), p.marks.varying(op, "window_dimensions")
    pooled = (
        {at for at in every if windows[at][1:] != _ALONE or 2 * at in edges} | changed(p, xs[0], sizes) | {*lengths}
    )
    xs = [p.masked(p.plain(x, pooled), sorted(pooled), fill) for x, fill in zip(xs, fills, strict=True)]
    axes = p.axes(xs[0])
    layout = axes_after(p, xs[0], sizes, pooled)
    for at in sorted(pooled):
        window, low, axis = windows[at], edges.get(2 * at), axes[at]
        if at in lengths:
            # A window as long as the dimension: a cumulative op from either end, or a global one.
            is_whole = axis and axis.size is lengths[at] and window[2:5] == (1, 1, 1)
            is_forward = low and low.example == window.size - 1 and sizes[at] is lengths[at]
            if not (axis and is_whole and (is_forward or (window.low == 0 and not low))):
                raise CannotPad(lengths[at])
            if low:
                p.assume(Product(axis.size, (low,), 1))
            window, low = window._replace(size=axis.room, low=axis.room - 1 if low else 0), None
        room = room_for(op.results[0], sizes, at)
        fitted = [_fitted(p, x, at, window, low, room, fill) for x, fill in zip(xs, fills, strict=True)]
        xs, windows[at] = [x for x, _ in fitted], fitted[0][1]
    results = p.like(op, *xs, *fills, window_dimensions=[each.size for each in windows], **_fields(windows, op))
    return [p.laid_out(result, layout) for result in results]


def _fields(windows: Sequence[Window], op: LazyOp) -> dict[str, Any]:
    dilation = "lhs_dilation" if isinstance(op, ops.ConvolutionOp) else "base_dilations"
    return {"padding": [(w.low, w.high) for w in windows], dilation: [w.base_dilation for w in windows]}


def select_and_scatter(p: Padder, op: ops.SelectAndScatterOp, operands: Values, sizes: Sizes) -> Values:
    """Only for sums over windows that stay within the operand, which are the ones that JAX makes."""
    x, source, initial = operands
    if op in p.marks.varied or combiner_of(op.regions[1]) is not ops.AddOp:
        raise CannotPad(*p.marks.varied.get(op, ()))
    windows = {at: window for at, _, window in windows_of(op) if window[1:] != _ALONE}
    x, source = p.aligned([x, source], {*range(len(sizes))} - windows.keys())
    x, source = p.plain(x, windows), p.masked(p.plain(source, windows), windows, 0)
    if any(p.axes(x)[at] and window.high > 0 for at, window in windows.items()):
        raise CannotPad
    rooms = {at: window._replace(base=shape_of(x)[at]).positions for at, window in windows.items()}
    return [p.laid_out(p.like(op, x, p.resized(source, rooms), initial)[0], p.axes(x))]


def convolution(p: Padder, op: ops.ConvolutionOp, operands: Values, sizes: Sizes) -> Values:
    (x, kernel), (image_labels, kernel_labels, labels) = operands, op.dimension_numbers
    batch, features = map(image_labels.index, "bf")
    inputs, outputs = map(kernel_labels.index, "io")
    summed = roomiest([p.axes(x)[features], p.axes(kernel)[inputs]])
    grouped = [p.axes(kernel)[outputs], summed if op.feature_group_count > 1 else p.axes(x)[batch]]
    if op.feature_group_count * op.batch_group_count > 1 and any(grouped):
        raise CannotPad(*(axis.size for axis in grouped if axis))
    image, taps, _ = _spatial(op)
    zero = p.constant(0, tensor_of(x).dtype)
    x = p.masked(p.plain(p.arranged(x, {features: summed}), image), [features, *image], zero)
    kernel = p.masked(p.plain(p.arranged(kernel, {inputs: summed}), taps), [inputs, *taps], 0)
    layout = {labels.index("b"): p.axes(x)[batch], labels.index("f"): p.axes(kernel)[outputs]}
    edges, windows = p.marks.varying(op, "padding"), []
    for number, (source, target, window) in enumerate(windows_of(op)):
        size, tap = sizes[target], p.axes(kernel)[taps[number]]
        if tap and (size or op.window_reversal):
            raise CannotPad(tap.size)
        window = window._replace(size=shape_of(kernel)[taps[number]])
        x, window = _fitted(p, x, source, window, edges.get(2 * number), room_for(op.result, sizes, target), zero)
        windows.append(window)
        layout[target] = plain_axis(size)
    (result,) = p.like(op, x, kernel, **_fields(windows, op))
    if any(p.axes(kernel)[at] for at in taps) and tensor_of(x).dtype not in dtypes.INTEGER | {"i1"}:
        result = _unless_infinite(p, op, x, kernel, windows, result)
    return [p.laid_out(result, [layout[at] for at in range(len(labels))])]


def _unless_infinite(
    p: Padder, op: ops.ConvolutionOp, x: SSAValue, kernel: SSAValue, windows: Sequence[Window], result: SSAValue
) -> SSAValue:
    """The zeros that pad a kernel meet elements of `x`. If one is not finite, mask `x` for each position in turn."""
    image, taps, targets = _spatial(op)
    counts = [window.positions for window in windows]
    lengths = [p.number(p.size_along(kernel, at)) for at in taps]

    def one_position(build: Build, trip: SSAValue, so_far: SSAValue) -> Values:
        trip = build.convert(trip, "i64")
        digits = [build(ops.DivideOp, trip, math.prod(counts[at + 1 :])) for at in range(len(counts))]
        corner = [build(ops.RemainderOp, digit, count) for digit, count in zip(digits, counts, strict=True)]
        edges = {at: (w.low, w.high, w.base_dilation - 1) for at, w in zip(image, windows, strict=True)}
        boxes = zip(image, corner, windows, strict=True)
        part = build.pad(x, 0, edges)
        part = build.dynamic_slice(part, {at: (build(ops.MultiplyOp, i, w.stride), w.span) for at, i, w in boxes})
        for at, length, window in zip(image, lengths, windows, strict=True):
            tap = build(ops.DivideOp, build.iota(shape_of(part), at, "i64"), window.dilation)
            part = build(ops.SelectOp, build.compare(tap, "LT", length), part, 0)
        (piece,) = build.like(op, part, kernel, padding=None, lhs_dilation=None)
        return [build.dynamic_update(so_far, piece, dict(zip(targets, corner, strict=True)))]

    # Only the result can tell, and it is far smaller than `x`.
    has_nan = p.compare(result, "NE", result)
    is_spoilt = p.reduce(ops.OrOp, has_nan, p.constant(False, "i1"), range(len(shape_of(result))))
    return p.branch(
        is_spoilt, lambda build: build.repeat(math.prod(counts), [result], one_position), lambda _: [result]
    )[0]
