"""The order of dimensions, chosen for whole regions of the graph so that the fewest bytes are transposed.

Elementwise ops, slices, pads and windows work in any order of dimensions. The values that they connect form a region,
and one order holds for all of it. Transposes are needed only at its edge, where the orders of convolutions, products,
parameters and results are fixed. So a network whose features come first keeps them last from end to end.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from lazyhlo.ir import ops
from lazyhlo.ir.op import tensor_of
from lazyhlo.ir.ops.elementwise import ElementwiseOp
from lazyhlo.ir.xdsl_adapter import erase_op
from lazyhlo.passes.framework.building import Build, shape_of
from lazyhlo.passes.framework.matching import made_by, users_of
from lazyhlo.passes.framework.rules import Family
from lazyhlo.passes.rewrites.algebra import plain_combiner
from lazyhlo.passes.rewrites.costs import transposing_effort
from lazyhlo.passes.rewrites.regions import SOURCES, regions

family = Family()
Order = tuple[int, ...]

# The fields of each op that have an entry for each dimension, and those that name dimensions.
_WINDOW = ("window_dimensions", "window_strides", "padding")
_BY_DIMENSION: dict[type, tuple[str, ...]] = {
    ops.SliceOp: ("start_indices", "limit_indices", "strides"),
    ops.PadOp: ("edge_padding_low", "edge_padding_high", "interior_padding"),
    ops.ReduceWindowOp: (*_WINDOW, "base_dilations", "window_dilations"),
    ops.SelectAndScatterOp: _WINDOW,
    ops.IotaOp: ("shape",),
    ops.BroadcastInDimOp: ("shape",),
}
_NAMING: dict[type, str] = {
    ops.ConcatenateOp: "dimension",
    ops.ReverseOp: "dimensions",
    ops.IotaOp: "iota_dimension",
    ops.BroadcastInDimOp: "broadcast_dimensions",
}
_MOST_CANDIDATES = 4


@family.rule()
def choose_layouts(module: ModuleOp) -> int:
    """Each region of ops that work in any order of dimensions takes the order that needs the fewest transposes."""
    changed = 0
    for members in regions(module, _is_free):
        if order := _best_order(members):
            _reorder(members, order)
            changed += 1
    return changed


def _is_free(op: Any) -> bool:
    """Whether `op` is part of a region."""
    is_known = isinstance(op, ElementwiseOp) or type(op) in _BY_DIMENSION or type(op) in _NAMING
    return is_known and not isinstance(op, SOURCES) and not op.attrs.extra and tensor_of(op.results[0]).rank > 1


def _inputs(members: Sequence[Any]) -> list[SSAValue]:
    inside = set(members)
    operands = (value for op in members for value in op.operands if shape_of(value) and value.owner not in inside)
    return list(dict.fromkeys(operands))


def _best_order(members: Sequence[Any]) -> Order | None:
    """The order that costs least, if it is not the present one."""
    inside, present = set(members), tuple(range(tensor_of(members[0].results[0]).rank))
    # Each value at the edge, with the order in which the outside has or wants it.
    edges: list[tuple[SSAValue, Order]] = []
    for value in _inputs(members):
        if turned := made_by(value, ops.TransposeOp):
            edges.append((value, tuple(map(turned.permutation.index, present))))
        elif not isinstance(value.owner, SOURCES):
            edges.append((value, present))
    for value in (value for op in members for value in op.results):
        outside = [user for user in users_of(value) if user not in inside and not _reduces(user)]
        wanted = (user.permutation if isinstance(user, ops.TransposeOp) else present for user in outside)
        edges += [(value, order) for order in dict.fromkeys(wanted)]
    votes: Counter[Order] = Counter()
    for value, order in edges:
        votes[order] += tensor_of(value).nbytes

    def cost(order: Order) -> int:
        return sum(tensor_of(value).nbytes * _effort(shape_of(value), order, wanted) for value, wanted in edges)

    candidates = [order for order, _ in votes.most_common(_MOST_CANDIDATES) if _keeps_windows(members, order)]
    best = min([present, *candidates], key=cost)
    return None if best == present else best


def _effort(shape: tuple[int, ...], order: Order, wanted: Order) -> int:
    return transposing_effort(tuple(shape[axis] for axis in order), [*map(order.index, wanted)])


def _reduces(op: Any) -> bool:
    """Whether `op` reads its one input in any order."""
    return (
        isinstance(op, ops.ReduceOp) and len(op.results) == 1 and not op.attrs.extra and plain_combiner(op) is not None
    )


def _keeps_windows(members: Sequence[Any], order: Order) -> bool:
    """Whether each window is still read in the same order, which decides among equal elements."""
    windows = (op.window_dimensions for op in members if isinstance(op, ops.ReduceWindowOp | ops.SelectAndScatterOp))
    return all((axes := [axis for axis in order if sizes[axis] > 1]) == sorted(axes) for sizes in windows)


def _reorder(members: Sequence[Any], order: Order) -> None:
    turned: dict[SSAValue, SSAValue] = {}
    for op in members:
        build = Build(op)
        for value in op.operands:
            if shape_of(value) and value not in turned:
                is_source = isinstance(value.owner, SOURCES) and not value.owner.attrs.extra
                turned[value] = (
                    _turned_op(build, value.owner, order, {})[0] if is_source else _turn(build, value, order)
                )
        turned.update(zip(op.results, _turned_op(build, op, order, turned), strict=True))
    for op in reversed(members):
        for value in op.results:
            if value.first_use:
                value.replace_all_uses_with(Build(op).arrange(turned[value], order, sorted(order)))
        erase_op(op)


def _turn(build: Build, value: SSAValue, order: Order) -> SSAValue:
    inner = made_by(value, ops.TransposeOp)
    return (
        build.transpose(inner.operand, [inner.permutation[axis] for axis in order])
        if inner
        else build.transpose(value, order)
    )


def _turned_op(build: Build, op: Any, order: Order, turned: dict[SSAValue, SSAValue]) -> Sequence[SSAValue]:
    changes: dict[str, Any] = {}
    for name in _BY_DIMENSION.get(type(op), ()):
        entries = getattr(op, name)
        changes[name] = entries and [entries[axis] for axis in order]
    if name := _NAMING.get(type(op), ""):
        named = getattr(op, name)
        changes[name] = order.index(named) if isinstance(named, int) else [*map(order.index, named)]
    return build.like(op, *(turned.get(value, value) for value in op.operands), **changes)


@family.rule(ops.ReduceOp)
def reduce_before_transpose(op: ops.ReduceOp, build: Build) -> SSAValue | None:
    """A reduction of a transposed value reduces the value itself."""
    turned = made_by(op.operands[0], ops.TransposeOp)
    if not turned or not plain_combiner(op):
        return None
    axes = sorted(turned.permutation[axis] for axis in op.dimensions)
    wanted = [axis for axis in turned.permutation if axis not in axes]
    return build.arrange(build.like(op, turned.operand, op.operands[1], dimensions=axes)[0], sorted(wanted), wanted)
