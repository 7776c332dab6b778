"""The shapes that elementwise work runs in: rows long enough to fill a vector, and no dimensions of size 1."""

import math
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from lazyhlo.ir import ops
from lazyhlo.ir.op import tensor_of
from lazyhlo.ir.ops.elementwise import ElementwiseOp
from lazyhlo.ir.xdsl_adapter import erase_op
from lazyhlo.passes.framework.building import Build, shape_of
from lazyhlo.passes.framework.matching import made_by
from lazyhlo.passes.framework.rules import Family
from lazyhlo.passes.rewrites.regions import regions

family = Family()

# LLVM takes up to four vectors of eight floats at a time, and what is left of a row one by one.
_SHORT_ROW = 32
_LEAST_ELEMENTS = 16_384
# A broadcast along one of the two merged dimensions is first stored at their full size, which must be small.
_LEAST_REPEATS = 8


@family.rule()
def lengthen_short_rows(module: ModuleOp) -> int:
    """Elementwise ops whose last dimension is short work on the last two as one."""
    changed = 0
    for members in regions(module, _has_short_rows):
        spreads = {made_by(value, ops.BroadcastInDimOp) for op in members for value in op.operands} - {None}
        is_reshaped = any(made_by(value, ops.ReshapeOp) for op in members for value in op.operands)
        if is_reshaped and all(map(_merges_cheaply, spreads)):
            _merge(members)
            changed += 1
    return changed


def _has_short_rows(op: Any) -> bool:
    if not isinstance(op, ElementwiseOp) or op.attrs.extra:
        return False
    result = tensor_of(op.result)
    return result.rank > 2 and 1 < result.shape[-1] < _SHORT_ROW and result.size >= _LEAST_ELEMENTS


def _widened_axes(spread: ops.BroadcastInDimOp) -> list[int]:
    last_two = {len(spread.shape) - 2, len(spread.shape) - 1}
    axes = set(spread.broadcast_dimensions)
    return sorted(axes | last_two if axes & last_two else axes)


def _merges_cheaply(spread: Any) -> bool:
    kept = tensor_of(spread.result).with_shape([spread.shape[axis] for axis in _widened_axes(spread)])
    return kept.size * _LEAST_REPEATS <= tensor_of(spread.result).size


def _merge(members: list[Any]) -> None:
    merged: dict[SSAValue, SSAValue] = {}
    for op in members:
        build = Build(op)
        for value in op.operands:
            if shape_of(value) and value not in merged:
                merged[value] = _merged_input(build, value)
        (merged[op.result],) = build.like(op, *(merged.get(value, value) for value in op.operands))
    for op in reversed(members):
        if op.result.first_use:
            op.result.replace_all_uses_with(Build(op).reshape(merged[op.result], shape_of(op.result)))
        erase_op(op)


def _merged_input(build: Build, value: SSAValue) -> SSAValue:
    shape = shape_of(value)
    *outer, rows, columns = shape
    spread = made_by(value, ops.BroadcastInDimOp)
    if not spread:
        return build.reshape(value, [*outer, rows * columns])
    axes, small = _widened_axes(spread), spread.operand
    if len(outer) in axes:
        small = build.broadcast(small, [shape[axis] for axis in axes], map(axes.index, spread.broadcast_dimensions))
        small, axes = build(ops.MaterializeOp, build.reshape(small, [*shape_of(small)[:-2], rows * columns])), axes[:-1]
    else:
        axes = list(spread.broadcast_dimensions)
    return build.broadcast(small, [*outer, rows * columns], axes)


@family.rule(ElementwiseOp)
def drop_unit_dimensions(op: ElementwiseOp, build: Build) -> SSAValue | None:
    """Work on statistics, such as a `[1, n, 1, 1]` mean, drops the dimensions of size 1, so that kernels repeat."""
    shape = shape_of(op.result)
    kept = [size for size in shape if size != 1]
    if len(kept) == len(shape) or not 1 <= len(kept) <= 2 or math.prod(kept) >= _LEAST_ELEMENTS:
        return None
    (result,) = build.like(op, *(build.reshape(x, kept if shape_of(x) else ()) for x in op.operands))
    return build.reshape(result, shape)
