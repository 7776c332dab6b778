"""Padding a graph op by op, into loops and branches."""

from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Region, SSAValue

from lazyhlo.ir import ops
from lazyhlo.ir.module import graph_of, walk
from lazyhlo.ir.op import LazyOp
from lazyhlo.ir.types import Tensor, type_of
from lazyhlo.ir.xdsl_adapter import name_of, operands_of, ops_of, set_name
from lazyhlo.passes.padding import boxes, by_rule, indexing, reshapes, sorting, windows
from lazyhlo.passes.padding.early_masks import masked_for_products
from lazyhlo.passes.padding.inference import result_sizes
from lazyhlo.passes.padding.marks import CONTROL_FLOW, Marks
from lazyhlo.passes.padding.padder import Padder, Values
from lazyhlo.passes.padding.sizes import Axes, CannotPad, Product, Within, padded_shape, plain_axis


class Padded(NamedTuple):
    body: Block
    assumptions: Sequence[Product | Within]
    """The padded graph computes what the graph does at any sizes for which these hold."""


def padded_body(module: ModuleOp, exact: Container[SSAValue] = ()) -> Padded:
    """A new body for the graph, whose parameters and results have their padding at the end. `module` stays as it is."""
    marks, old = Marks(module, exact), graph_of(module).body
    if marks.unreachable:
        raise CannotPad(*marks.unreachable)
    p = Padder(marks)
    layouts = [tuple([plain_axis(size) for size in marks.of_value.get(each, ())]) for each in old.args]
    return Padded(_block(p, old, layouts, p.plain), list(p.assumptions))


def _block(p: Padder, old: Block, layouts: Sequence[Axes], finish: Callable[..., SSAValue], *goals: Any) -> Block:
    """Pad a block whose arguments have these layouts. `finish` takes each value that it returns, and its goal."""
    types = [type_of(argument) for argument in old.args]
    for at, (type_, axes) in enumerate(zip(types, layouts, strict=True)):
        if isinstance(type_, Tensor) and any(axes):
            types[at] = type_.with_shape(padded_shape(type_.shape, axes))
    block = Block(arg_types=[type_.attr for type_ in types])
    *body, terminator = ops_of(old)
    with p.within(block) as end:
        for before, after, axes in zip(old.args, block.args, layouts, strict=True):
            p.stand_for(before, p.laid_out(after, axes))
            set_name(after, name_of(before))
        for op in body:
            if not isinstance(op, ops.StatementOp):
                end.location = op.location
                _pad(p, op)
        end.location = terminator.location
        end.operands = list(map(finish, map(p.new.__getitem__, operands_of(terminator)), *goals))
    return block


def _pad(p: Padder, op: LazyOp) -> None:
    operands = [p.new[x] for x in operands_of(op)]
    try:
        for old, new in zip(op.results, _results(p, op, operands), strict=True):
            pairs = enumerate(zip(p.axes(new), p.marks.of_value.get(old, ()), strict=False))
            others = {at: plain_axis(size) for at, (axis, size) in pairs if (axis and axis.size) is not size}
            p.stand_for(old, masked_for_products(p, op, operands, p.arranged(new, others)))
    except CannotPad as refusal:
        if not refusal.sizes:
            marked = [size for result in op.results for size in p.marks.of_value.get(result, ()) if size]
            refusal.sizes = {*marked, *(axis.size for x in operands for axis in p.axes(x) if axis)}
        # A size that was inferred may follow from any of the stated ones.
        stated = {*p.marks.sizes.values()}
        refusal.sizes, refusal.op = refusal.sizes & stated or stated, refusal.op or op
        raise


def _results(p: Padder, op: LazyOp, operands: Values) -> Values:
    if isinstance(op, CONTROL_FLOW):
        return _loop(p, op, operands) if isinstance(op, ops.WhileOp) else _branches(p, op, operands)
    captured = [p.new[x] for inner in walk(op) for x in operands_of(inner) if x in p.new] if op.regions else ()
    if any(map(p.is_padded, captured)):
        raise CannotPad(*(axis.size for x in captured for axis in p.axes(x) if axis))
    if not (any(map(p.is_padded, operands)) or p.marks.touch(op)):
        return p.copy(op, p.new)
    if isinstance(op, ops.ElementwiseOp):
        return _OTHERS.get(type(op), by_rule.elementwise)(p, op, operands)
    if type(op) in _GIVEN_SIZES:
        return _GIVEN_SIZES[type(op)](p, op, operands, result_sizes(p, op, operands))
    return _OTHERS.get(type(op), by_rule.by_rule)(p, op, operands)


def _loop(p: Padder, op: LazyOp, operands: Values) -> Values:
    layouts, (condition, step) = [p.axes(x) for x in operands], [region.block for region in op.regions]
    blocks = [
        _block(p, condition, layouts, lambda x: x),
        _block(p, step, layouts, lambda x, axes: p.arranged(x, dict(enumerate(axes))), layouts),
    ]
    results = p.op(ops.WhileOp, *operands, regions=[*map(Region, blocks)], extra=op.attrs.extra)
    return list(map(p.laid_out, results, layouts))


def _branches(p: Padder, op: LazyOp, operands: Values) -> Values:
    first = _block(p, op.regions[0].block, (), p.plain)
    layouts = [p.axes(x) for x in operands_of(ops_of(first)[-1])]
    others = [
        _block(p, region.block, (), lambda x, axes: p.arranged(x, dict(enumerate(axes))), layouts)
        for region in op.regions[1:]
    ]
    results = p.op(type(op), *operands, regions=[*map(Region, [first, *others])], extra=op.attrs.extra)
    return list(map(p.laid_out, results, layouts))


_GIVEN_SIZES: dict[type[LazyOp], Callable[..., Values]] = {
    ops.SliceOp: boxes.slice_,
    ops.DynamicSliceOp: boxes.dynamic_slice,
    ops.DynamicUpdateSliceOp: boxes.dynamic_update_slice,
    ops.ConcatenateOp: boxes.concatenate,
    ops.PadOp: boxes.pad,
    ops.ReverseOp: boxes.reverse,
    ops.SortOp: sorting.sort,
    ops.TopKOp: sorting.top_k,
    ops.ScanOp: sorting.scan,
    ops.GatherOp: indexing.gather,
    ops.ScatterOp: indexing.scatter,
    ops.ReduceWindowOp: windows.reduce_window,
    ops.SelectAndScatterOp: windows.select_and_scatter,
    ops.ConvolutionOp: windows.convolution,
}
"""These also take the sizes of their first result."""
_OTHERS: dict[type[LazyOp], Callable[..., Values]] = {
    ops.ReshapeOp: reshapes.reshape,
    ops.SelectOp: by_rule.select,
    ops.IotaOp: by_rule.iota,
    ops.ConstantOp: by_rule.constant,
    ops.ChloConstantOp: by_rule.constant,
    ops.GetDimensionSizeOp: by_rule.get_dimension_size,
}
