"""Padding an op by its dimension rule, and the ops that need little more than that."""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from lazyhlo.ir import dtypes, ops
from lazyhlo.ir.dimensions import Index
from lazyhlo.ir.op import LazyOp, tensor_of
from lazyhlo.ir.resizing import rebuild
from lazyhlo.passes.framework.building import shape_of
from lazyhlo.passes.padding.padder import Padder, Values, roomiest
from lazyhlo.passes.padding.sizes import Axes, Axis, CannotPad, padded_shape


def by_rule(p: Padder, op: LazyOp, operands: Values) -> Values:
    """Give each index one layout, mask the operands as the rule asks, and build the op for the padded sizes."""
    if op in p.marks.varied:
        raise CannotPad(*p.marks.varied[op])
    rule = op.dimension_rule()
    layouts: dict[Index, Axis | None] = {}
    for axes, labels in zip(map(p.axes, operands), rule.operands, strict=True):
        for axis, indices in zip(axes, labels, strict=True):
            if axis:
                layouts[_only(indices, axis)] = roomiest([layouts.get(indices[0]), axis])
    for result, labels in zip(op.results, rule.results, strict=True):
        for axis, indices in zip(_born(p, result), labels, strict=False):
            if axis:
                layouts.setdefault(_only(indices, axis), axis)

    def axes_for(labels: Sequence[tuple[Index, ...]]) -> Axes:
        return tuple([roomiest(map(layouts.get, indices)) for indices in labels])

    values = [
        p.arranged(x, dict(enumerate(axes_for(labels)))) for x, labels in zip(operands, rule.operands, strict=True)
    ]
    for index, axis in layouts.items():
        if (fills := rule.padding(index)) is None:
            raise CannotPad(axis and axis.size)
        for number, fill in fills.items():
            along = [at for at, indices in enumerate(rule.operands[number]) if index in indices]
            values[number] = p.masked(values[number], along, p.new[fill] if isinstance(fill, SSAValue) else fill)
    rooms = {index: axis.room for index, axis in layouts.items() if axis}
    results = rebuild(p.emit, op, values, rooms)
    return [p.laid_out(result, axes_for(labels)) for result, labels in zip(results, rule.results, strict=True)]


def _only(indices: tuple[Index, ...], axis: Axis) -> Index:
    if len(indices) != 1 or not indices[0].can_cut:
        raise CannotPad(axis.size)
    return indices[0]


def _born(p: Padder, result: SSAValue) -> Axes:
    return tuple([p.merged.get(size, Axis.plain(size)) if size else None for size in p.marks.of_value.get(result, ())])


def elementwise(p: Padder, op: LazyOp, operands: Values) -> Values:
    """`by_rule`, but quicker where the operands are laid out alike, as in most ops of a graph."""
    layouts = {p.axes(x) for x in operands if shape_of(x)}
    if len(layouts) != 1:
        return by_rule(p, op, operands)
    return [p.laid_out(p.like(op, *operands)[0], *layouts)]


def select(p: Padder, op: ops.SelectOp, operands: Values) -> Values:
    """In a vector of floats the padding is not chosen. A loss then gives it no gradient, which products can skip."""
    result = tensor_of(op.result)
    if result.dtype in dtypes.FLOAT and result.size in result.shape and p.is_padded(operands[0]):
        operands = [p.masked(operands[0], range(result.rank), False), *operands[1:]]
    return elementwise(p, op, operands)


def iota(p: Padder, op: ops.IotaOp, operands: Values) -> Values:
    axes = _born(p, op.result)
    axis = axes[op.iota_dimension]
    if axis is None or len(axis.factors) == 1:
        return by_rule(p, op, operands)
    counting = p.convert(p.counting(axis.factors), op.dtype)
    return [p.laid_out(p.broadcast(counting, padded_shape(shape_of(op.result), axes), [op.iota_dimension]), axes)]


def constant(p: Padder, op: ops.ConstantOp, operands: Values) -> Values:
    if not (bits := p.marks.varying(op, "value")):
        return by_rule(p, op, operands)
    axes = _born(p, op.result) or (None,) * len(shape_of(op.result))
    scalar = p.from_bits(p.number(bits[0]), tensor_of(op.result).dtype)
    return [p.laid_out(p.broadcast(scalar, padded_shape(shape_of(op.result), axes)), axes)]


def get_dimension_size(p: Padder, op: ops.GetDimensionSizeOp, operands: Values) -> Values:
    return [p.convert(p.number(p.size_along(operands[0], op.dimension)), "i32")]
