"""Several narrow products with one left operand, as one wide product."""

from typing import Any

from xdsl.ir import SSAValue

from lazyhlo.ir import ops
from lazyhlo.ir.op import tensor_of
from lazyhlo.passes.framework.building import Build, shape_of
from lazyhlo.passes.framework.matching import has_more_uses, is_inside, users_of
from lazyhlo.passes.framework.rules import CHANGED, Family
from lazyhlo.passes.rewrites.costs import seconds_to_copy, seconds_to_multiply
from lazyhlo.passes.rewrites.factors import is_plain
from lazyhlo.passes.rewrites.loops import ALWAYS_HOISTED_BYTES

family = Family()

# Measured on CPU: what starting one product costs, and the width below which it leaves vector lanes idle.
_SECONDS_TO_START, _FULL_ROW = 6e-6, 16
_MOST_SIBLINGS = 128


@family.rule(ops.DotGeneralOp)
def merge_sibling_products(op: ops.DotGeneralOp, build: Build) -> tuple[()] | None:
    """`x @ u` and `x @ v` are slices of `x @ [u, v]`, if starting a product or idle lanes cost more than joining."""
    free = tensor_of(op.rhs).rank - len(op.rhs_contracting_dimensions)
    if free != 1 or op.rhs_batching_dimensions or not is_plain(op) or not _is_weight(op.rhs, op):
        return None
    if has_more_uses(op.lhs, _MOST_SIBLINGS):
        return None
    siblings = [
        user
        for user in users_of(op.lhs)
        if user.parent is op.parent and user.attrs is op.attrs and user.lhs is op.lhs and _is_weight(user.rhs, op)
        if tensor_of(user.rhs).rank == tensor_of(op.rhs).rank and is_plain(user) and user.result.first_use
    ]
    widths = [shape_of(sibling.result)[-1] for sibling in siblings]
    if len(siblings) < 2 or not _pays(op, siblings, widths):
        return None
    (axis,) = set(range(tensor_of(op.rhs).rank)) - set(op.rhs_contracting_dimensions)
    source: Any = op.lhs.owner
    assert op.parent is not None
    build = build.before(source.next_op if getattr(source, "parent", None) is op.parent else op.parent.first_op)
    (wide,), start = build.like(op, op.lhs, build.concatenate([sibling.rhs for sibling in siblings], axis)), 0
    for sibling, width in zip(siblings, widths, strict=True):
        kept = range(start, start := start + width)
        sibling.result.replace_all_uses_with(build.slice(wide, {tensor_of(wide).rank - 1: kept}))
    return CHANGED


def _is_weight(value: SSAValue, op: ops.DotGeneralOp) -> bool:
    """Whether `value` is there before anything in the block of `op` runs."""
    around = op.parent_op()
    return value.owner is op.parent or (around is not None and not is_inside(value, around))


def _pays(op: ops.DotGeneralOp, siblings: list[ops.DotGeneralOp], widths: list[int]) -> bool:
    loop, weights = op.parent_op(), sum(tensor_of(sibling.rhs).nbytes for sibling in siblings)
    is_hoisted = isinstance(loop, ops.WhileOp) and not any(is_inside(sibling.rhs, loop) for sibling in siblings)
    copied: float = 0 if is_hoisted and weights <= ALWAYS_HOISTED_BYTES else weights
    copied += sum(tensor_of(sibling.result).nbytes for sibling in siblings) / 2
    idle = sum(max(width, _FULL_ROW) for width in widths) - max(sum(widths), _FULL_ROW)
    saved = (len(siblings) - 1) * _SECONDS_TO_START + seconds_to_multiply(2 * tensor_of(op.lhs).size * idle)
    return saved > seconds_to_copy(copied) + (_SECONDS_TO_START if copied >= weights else 0)
