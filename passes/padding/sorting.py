"""Sorts. No value can stand for padding, since any may be among the elements, so the padding gets a key of its own."""

from xdsl.ir import Region

from lazyhlo.ir import dtypes, ops
from lazyhlo.ir.op import tensor_of
from lazyhlo.ir.types import Tensor, types_of
from lazyhlo.passes.framework.building import Build, shape_of
from lazyhlo.passes.padding.boxes import axes_after, room_for
from lazyhlo.passes.padding.by_rule import by_rule
from lazyhlo.passes.padding.padder import Padder, Values
from lazyhlo.passes.padding.sizes import Sizes

_FLAG = Tensor((), "i1")


def sort(p: Padder, op: ops.SortOp, operands: Values, sizes: Sizes) -> Values:
    at = op.dimension % len(sizes)
    if not p.axes(operands[0])[at]:
        return by_rule(p, op, operands)
    values = p.aligned([p.plain(x, [at]) for x in operands], range(len(sizes)))
    return [p.laid_out(x, p.axes(values[0])) for x in _elements_first(p, values, at, op.regions[0].clone())]


def _elements_first(p: Padder, values: Values, at: int, comparator: Region) -> Values:
    block, end = comparator.block, comparator.block.last_op
    assert isinstance(end, ops.ReturnOp)
    first, second = (block.insert_arg(_FLAG.attr, len(block.args)) for _ in range(2))
    build = Build(end)
    end.operands = [build(ops.AndOp, first, build(ops.OrOp, build(ops.NotOp, second), end.operands[0]))]
    is_element = p.is_element(values[0], [at])
    return p.emit(ops.SortOp, *values, is_element, dimension=at, is_stable=True, regions=[comparator])[:-1]


def top_k(p: Padder, op: ops.TopKOp, operands: Values, sizes: Sizes) -> Values:
    at = len(sizes) - 1
    x, room = p.plain(operands[0], [at]), room_for(op.results[0], sizes, at)
    if p.axes(x)[at]:
        kind = "TOTALORDER" if tensor_of(x).dtype in dtypes.FLOAT else None
        pair = x, p.iota(shape_of(x), at)
        scalars = [type_.with_shape(()) for type_ in types_of(pair) for _ in range(2)]  # type: ignore[attr-defined]
        larger = p.region(
            scalars, lambda build, a, b, *_: [build(ops.CompareOp, a, b, comparison_direction="GT", compare_type=kind)]
        )
        results = _elements_first(p, pair, at, larger)
    else:
        results = p.like(op, x, k=min(room, shape_of(x)[at]))
    return [p.laid_out(p.resized(each, {at: room}), axes_after(p, x, sizes, {at})) for each in results]


def scan(p: Padder, op: ops.ScanOp, operands: Values, _: Sizes) -> Values:
    """A cumulative op on a GPU: one input, whose scan is all that is used. Only the scanned dimension may be padded."""
    is_simple = len(op.inputs) == op.resultSegmentSizes[0] == 1 and not op.is_reverse
    if not is_simple or any(map(p.is_padded, operands[1:])) or any(each.first_use for each in op.results[1:]):
        return by_rule(p, op, operands)
    x, carries, at = p.plain(operands[0]), operands[1:], op.dimension
    axes = p.axes(x)
    first, *rest = p.like(op, x, *carries, scan_dim_size=op.scan_dim_size and shape_of(x)[at])
    return [p.laid_out(first, [axes[at] if each == at else None for each in range(len(shape_of(first)))]), *rest]
