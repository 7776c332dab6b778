"""Ops that read, write or move a box of elements, whose place may follow from a size."""

from collections.abc import Mapping

from xdsl.ir import SSAValue

from lazyhlo.ir import ops
from lazyhlo.passes.framework.building import shape_of
from lazyhlo.passes.padding.padder import Padder, Values
from lazyhlo.passes.padding.sizes import Axes, CannotPad, Size, Sizes, Within, plain_axis


def changed(p: Padder, x: SSAValue, sizes: Sizes) -> set[int]:
    """The dimensions that are padded in `x` or in a result with these sizes, and not to the same size."""
    return {
        at for at, (axis, size) in enumerate(zip(p.axes(x), sizes, strict=True)) if (axis and axis.size) is not size
    }


def axes_after(p: Padder, x: SSAValue, sizes: Sizes, remade: set[int]) -> Axes:
    """The layout of a result that has the dimensions of `x`, but for those that its op has `remade`."""
    return tuple([plain_axis(sizes[at]) if at in remade else axis for at, axis in enumerate(p.axes(x))])


def room_for(result: SSAValue, sizes: Sizes, dimension: int) -> int:
    size = sizes[dimension]
    return size.bound if size else shape_of(result)[dimension]


def slice_(p: Padder, op: ops.SliceOp, operands: Values, sizes: Sizes) -> Values:
    (x,), moving = operands, p.marks.varying(op, "start_indices")
    kept = {at for at, size in enumerate(sizes) if size and op.start_indices[at] == 0 and op.strides[at] == 1}
    cut = ({*range(len(sizes))} - kept) | changed(p, x, sizes) | moving.keys()
    x = p.plain(x, cut)
    axes = axes_after(p, x, sizes, cut)
    spans = {at: max((room_for(op.result, sizes, at) - 1) * op.strides[at] + 1, 0) for at in sorted(cut)}
    if moving:
        x = _read(p, x, {at: (p.number(start), spans[at]) for at, start in moving.items()}, sizes)
    starts = {at: 0 if at in moving else op.start_indices[at] for at in spans}
    x = p.lengthened(x, {at: starts[at] + span for at, span in spans.items()})
    ranges = {at: range(starts[at], starts[at] + span, op.strides[at]) for at, span in spans.items()}
    return [p.laid_out(p.slice(x, ranges), axes)]


def _read(p: Padder, x: SSAValue, boxes: Mapping[int, tuple[SSAValue, int]], sizes: Sizes) -> SSAValue:
    # XLA would move a box back whose padding hangs over the end.
    x = p.lengthened(x, {at: shape_of(x)[at] + room for at, (_, room) in boxes.items() if sizes[at]})
    return p.dynamic_slice(x, boxes)


def dynamic_slice(p: Padder, op: ops.DynamicSliceOp, operands: Values, sizes: Sizes) -> Values:
    x, *starts = operands
    cut = changed(p, x, sizes) | {at for at, size in enumerate(sizes) if not size}
    x = p.plain(x, cut)
    boxes = {
        at: (
            clamped(p, starts[at], p.size_along(x, at), sizes[at] or op.slice_sizes[at]),
            room_for(op.result, sizes, at),
        )
        for at in sorted(cut)
    }
    return [p.laid_out(_read(p, x, boxes, sizes) if boxes else x, axes_after(p, x, sizes, cut))]


def clamped(p: Padder, start: SSAValue, whole: Size | int, part: Size | int) -> SSAValue:
    return p(ops.ClampOp, p.number(0), p.as_index(start), p(ops.SubtractOp, p.number(whole), p.number(part)))


def dynamic_update_slice(p: Padder, op: ops.DynamicUpdateSliceOp, operands: Values, _: Sizes) -> Values:
    x, update, *starts = operands
    partial = [at for at in range(len(starts)) if p.size_along(x, at) != p.size_along(update, at)]
    x, update = p.aligned([x, update], {*range(len(starts))}.difference(partial))
    x, update = p.plain(x, partial), p.plain(update, partial)
    corner = {at: clamped(p, starts[at], p.size_along(x, at), p.size_along(update, at)) for at in partial}
    return [p.laid_out(_written(p, x, update, corner), p.axes(x)) if partial else update]


def _written(p: Padder, x: SSAValue, update: SSAValue, corner: Mapping[int, SSAValue]) -> SSAValue:
    """`x` with the elements of `update` from `corner` on. XLA can do that in place."""
    sizes = {at: axis.size for at in corner if (axis := p.axes(update)[at])}
    if not sizes:
        return p.dynamic_update(x, update, corner)
    # The box is moved back until its padding fits as well, and the update is moved forward within it.
    rooms = {at: min(size.bound, shape_of(x)[at]) for at, size in sizes.items()}
    starts = dict(corner) | {at: p(ops.MinimumOp, corner[at], shape_of(x)[at] - room) for at, room in rooms.items()}
    shifts = {at: p(ops.SubtractOp, corner[at], starts[at]) for at in sizes}
    update = p.pad(update, 0, {at: (room, 0, 0) for at, room in rooms.items()})
    update = p.dynamic_slice(update, {at: (p(ops.SubtractOp, room, shifts[at]), room) for at, room in rooms.items()})
    shape, tests = shape_of(update), []
    for at, size in sizes.items():
        index = p(ops.SubtractOp, p.iota([rooms[at]], 0, "i64"), shifts[at])
        is_inside = p(ops.AndOp, p.compare(index, "GE", 0), p.compare(index, "LT", p.number(size)))
        tests.append(p.broadcast(is_inside, shape, [at]))
    old = p.dynamic_slice(x, {at: (start, shape[at]) for at, start in starts.items()})
    return p.dynamic_update(x, p(ops.SelectOp, p.fold(ops.AndOp, tests), update, old), starts)


def concatenate(p: Padder, op: ops.ConcatenateOp, operands: Values, sizes: Sizes) -> Values:
    """The parts after a padded one are written over its padding, so a growing tensor is updated in place."""
    at = op.dimension
    parts = [p.plain(x, [at]) for x in p.aligned(operands, {*range(len(sizes))} - {at})]
    count = next((number for number, x in enumerate(parts, 1) if p.axes(x)[at]), len(parts))
    whole = p.resized(p.concatenate(parts[:count], at), {at: room_for(op.result, sizes, at)})
    lengths = [p.size_along(x, at) for x in parts]
    offset = p.fold(ops.AddOp, map(p.number, lengths[:count])) if parts[count:] else None
    for part, length in zip(parts[count:], lengths[count:], strict=True):
        assert offset is not None
        whole, offset = _written(p, whole, part, {at: offset}), p(ops.AddOp, offset, p.number(length))
    return [p.laid_out(whole, axes_after(p, parts[0], sizes, {at}))]


def pad(p: Padder, op: ops.PadOp, operands: Values, sizes: Sizes) -> Values:
    (x, fill), moving = operands, p.marks.varying(op, "edge_padding_low")
    edges = list(zip(op.edge_padding_low, op.edge_padding_high, op.interior_padding, strict=True))
    grown = {at for at, amounts in enumerate(edges) if any(amounts)} | changed(p, x, sizes) | moving.keys()
    x = p.masked(p.plain(x, grown), sorted(grown), fill)
    axes, amounts = axes_after(p, x, sizes, grown), {}
    for at in sorted(grown):
        room, (low, _, gap) = room_for(op.result, sizes, at), edges[at]
        if at in moving:
            x = shifted(p, x, at, fill, moving[at], max(room, low), gap, room)
        else:
            amounts[at] = low, room - low - _spread(shape_of(x)[at], gap), gap
    return [p.laid_out(p.pad(x, fill, amounts), axes)]


def shifted(p: Padder, x: SSAValue, at: int, fill: SSAValue, low: Size, most: int, gap: int, room: int) -> SSAValue:
    """The first `room` positions of `x` after a low padding that is given at run time, and is up to `most`."""
    if low.example < 0:
        raise CannotPad(low)
    p.assume(Within(low, 0, most))
    x = p.pad(x, fill, {at: (most, max(room - _spread(shape_of(x)[at], gap), 0), gap)})
    return p.dynamic_slice(x, {at: (p(ops.SubtractOp, most, p.number(low)), room)})


def _spread(size: int, gap: int) -> int:
    return size + max(size - 1, 0) * gap


def reverse(p: Padder, op: ops.ReverseOp, operands: Values, _: Sizes) -> Values:
    x = p.plain(operands[0], op.dimensions)
    axes, flipped = p.axes(x), p.reverse(x, op.dimensions)
    padded = {at: axis.size for at in op.dimensions if (axis := axes[at])}
    boxes = {at: (p(ops.SubtractOp, size.bound, p.number(size)), size.bound) for at, size in padded.items()}
    return [p.laid_out(_read(p, flipped, boxes, tuple(map(padded.get, range(len(axes))))) if boxes else flipped, axes)]
