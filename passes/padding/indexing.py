"""Gathers and scatters. Indices are held to the true sizes, and the updates that are padding are dropped."""

from collections.abc import Sequence

from xdsl.ir import Region, SSAValue

from lazyhlo.ir import ops
from lazyhlo.ir.ops.constraints import sizes_except
from lazyhlo.ir.types import Tensor
from lazyhlo.passes.framework.building import Build, shape_of
from lazyhlo.passes.padding.boxes import room_for
from lazyhlo.passes.padding.padder import Padder, Values, roomiest
from lazyhlo.passes.padding.sizes import Axis, CannotPad, Factor, Sizes, plain_axis


def gather(p: Padder, op: ops.GatherOp, operands: Values, sizes: Sizes) -> Values:
    x, indices = operands
    if op in p.marks.varied:
        raise CannotPad(*p.marks.varied[op])
    x, indices = _batched_alike(p, [x], indices, op.operand_batching_dims, op.start_indices_batching_dims)
    rank, vector = len(op.slice_sizes), op.index_vector_dim
    spanned = sizes_except(range(rank), op.collapsed_slice_dims + op.operand_batching_dims)
    targets = dict(zip(spanned, op.offset_dims, strict=True))
    box = [(sizes[targets[at]] if at in targets else None) or size for at, size in enumerate(op.slice_sizes)]
    cut = [at for at in range(rank) if box[at] != p.size_along(x, at) and at not in op.operand_batching_dims]
    x = p.plain(x, cut)
    axes, batch = p.axes(x), [axis for at, axis in enumerate(p.axes(indices)) if at != vector]
    rooms = [room_for(op.result, sizes, targets[at]) if at in targets else n for at, n in enumerate(op.slice_sizes)]
    rooms = [shape_of(x)[at] if at in targets and at not in cut else room for at, room in enumerate(rooms)]
    if any(axes[at] or not isinstance(box[at], int) for at in op.start_index_map):
        last = _last_starts(p, x, box, indices, op.start_index_map, vector)
        indices = p(ops.MinimumOp, p.as_index(indices), last)
    # XLA would move a box back whose padding hangs over the end.
    overhang = [at for at in cut if not isinstance(box[at], int)]
    x = p.lengthened(x, {at: rooms[at] + shape_of(x)[at] * (at in op.start_index_map) for at in overhang})
    (result,) = p.like(op, x, indices, slice_sizes=rooms, indices_are_sorted=False)
    for at, target in targets.items():
        size = sizes[target]
        batch.insert(target, plain_axis(size) if at in cut else axes[at])
    return [p.laid_out(result, batch)]


def _batched_alike(p: Padder, xs: Values, indices: SSAValue, own: Sequence[int], theirs: Sequence[int]) -> Values:
    layouts = [roomiest([p.axes(xs[0])[a], p.axes(indices)[b]]) for a, b in zip(own, theirs, strict=True)]
    arranged = [p.arranged(x, dict(zip(own, layouts, strict=True))) for x in xs]
    return [*arranged, p.arranged(indices, dict(zip(theirs, layouts, strict=True)))]


def _last_starts(
    p: Padder, x: SSAValue, box: Sequence[Factor], indices: SSAValue, index_map: Sequence[int], vector: int
) -> SSAValue:
    """In the shape of the indices, the last start at which the box lies within the elements of `x`."""
    lasts = [p(ops.SubtractOp, p.number(p.size_along(x, at)), p.number(box[at])) for at in index_map]
    if len(lasts) == 1:
        return p.broadcast(lasts[0], shape_of(indices))
    return p.broadcast(p.concatenate([p.reshape(last, [1]) for last in lasts], 0), shape_of(indices), [vector])


def scatter(p: Padder, op: ops.ScatterOp, operands: Values, sizes: Sizes) -> Values:
    count, rank, index_map = len(op.inputs), len(sizes), op.scatter_dims_to_operand_dims
    xs, updates = p.aligned(operands[:count], range(rank)), operands[count + 1 :]
    *xs, indices = _batched_alike(p, xs, operands[count], op.input_batching_dims, op.scatter_indices_batching_dims)
    spanned = sizes_except(range(rank), op.inserted_window_dims + op.input_batching_dims)
    sources = dict(zip(spanned, op.update_window_dims, strict=True))
    box = [p.size_along(updates[0], sources[at]) if at in sources else 1 for at in range(rank)]
    cut = [at for at in range(rank) if box[at] != p.size_along(xs[0], at) and at not in op.input_batching_dims]
    xs = [p.plain(x, cut) for x in xs]
    axes, shape = p.axes(xs[0]), shape_of(xs[0])
    batch = sizes_except(range(len(shape_of(indices))), [op.index_vector_dim])
    layouts = [p.axes(indices)[at] for at in batch]
    for at, source in sources.items():
        size = box[at]
        layouts.insert(source, axes[at] if at not in cut else None if isinstance(size, int) else Axis.plain(size))
    updates = [p.arranged(update, dict(enumerate(layouts))) for update in updates]
    tests = [p.is_element(indices, batch)] if p.is_padded(indices) else []
    if tests and not index_map:
        raise CannotPad
    if any(axes[at] or not isinstance(box[at], int) for at in index_map):
        tests.append(
            p.compare(p.as_index(indices), "LE", _last_starts(p, xs[0], box, indices, index_map, op.index_vector_dim))
        )
    if tests:
        indices = p(ops.SelectOp, p.fold(ops.AndOp, tests), p.as_index(indices), -1)
    body = op.regions[0].clone()
    if overhang := [at for at in cut if not isinstance(box[at], int)]:
        # The padding of such a window lies on elements, so each update comes with a flag that says if it counts.
        rooms = {at: shape[at] + shape_of(updates[0])[sources[at]] for at in overhang}
        xs = [p.lengthened(x, rooms) for x in xs]
        xs.append(p.full(shape_of(xs[0]), False, "i1"))
        updates.append(p.is_element(updates[0], [sources[at] for at in overhang]))
        _heed_flag(body, count)
    promises = {"indices_are_sorted": False, "unique_indices": False} if tests or overhang else {}
    results = p.like(op, *xs, indices, *updates, regions=[body], **promises)
    return [p.laid_out(p.resized(result, dict(enumerate(shape))), axes) for result in results[:count]]


def _heed_flag(body: Region, count: int) -> None:
    block, end = body.block, body.block.last_op
    assert isinstance(end, ops.ReturnOp)
    flag = Tensor((), "i1").attr
    block.insert_arg(flag, count)
    counts, build = block.insert_arg(flag, len(block.args)), Build(end)
    pairs = zip(end.operands, block.args[:count], strict=True)
    end.operands = [*[build(ops.SelectOp, counts, new, old) for new, old in pairs], counts]
