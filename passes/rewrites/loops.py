"""Loops: what they need not carry, what they need not repeat, and those that are better unrolled."""

from collections.abc import Collection, Sequence
from typing import Any

from xdsl.ir import Region, SSAValue

from lazyhlo.ir import ops
from lazyhlo.ir.module import walk
from lazyhlo.ir.op import LazyOp, tensor_of
from lazyhlo.ir.types import Tensor, type_of
from lazyhlo.ir.xdsl_adapter import erase_op, ops_of
from lazyhlo.passes.analysis.cost import counter_of, is_invariant
from lazyhlo.passes.framework.building import Build
from lazyhlo.passes.framework.matching import is_inside
from lazyhlo.passes.framework.rules import CHANGED, Family
from lazyhlo.passes.rewrites.op_kinds import COMPUTING, FUSIBLE, GENERATING

family = Family()

ALWAYS_HOISTED_BYTES = 2 * 2**20
_MOST_UNROLLED_OPS = 400
# XLA makes one kernel of a whole loop on smaller values than this.
_LEAST_UNROLLED_ELEMENTS = 512


def rebuilt(loop: Any, build: Build, dropped: Collection[int] = (), added: Sequence[SSAValue] = ()) -> list[Any]:
    """Move the regions of `loop` to a new one. Gives a result for each old variable, then for each added one.

    The arguments at the `dropped` places must be unused, and their results are None. For each initial value that is
    `added`, the body must have an argument and a result already.
    """
    condition, body = (region.detach_block(0) for region in loop.regions)
    kept = [place for place in range(len(body.args)) if place not in dropped]
    count, end, initial = len(body.args), body.last_op, [*loop.operands, *added]
    end.operands = [end.operands[place] for place in kept]
    for value in added:
        condition.insert_arg(value.type, len(condition.args))
    for block in (condition, body):
        for place in sorted(dropped, reverse=True):
            block.erase_arg(block.args[place])
    results = build.op(ops.WhileOp, *(initial[place] for place in kept), regions=[Region(condition), Region(body)])
    return list(map(dict(zip(kept, results, strict=True)).get, range(count)))


def is_plain_loop(loop: LazyOp) -> bool:
    """Whether it carries only tensors, and moves none between memory spaces, which relies on what it carries."""
    are_tensors = all(isinstance(type_of(value), Tensor) for value in loop.results)
    return are_tensors and not any(isinstance(op, ops.TransferOp) for op in walk(loop))


@family.rule(ops.WhileOp)
def carry_only_what_changes(op: ops.WhileOp, build: Build) -> Sequence[SSAValue] | None:
    """A variable that the body hands on unchanged is read from outside the loop."""
    fixed = {place for place in range(len(op.results)) if is_invariant(op, place)}
    if not fixed or len(fixed) == len(op.results) or not is_plain_loop(op):
        return None
    for region in op.regions:
        for place in fixed:
            region.block.args[place].replace_all_uses_with(op.operands[place])
    results = rebuilt(op, build, fixed)
    return [op.operands[place] if place in fixed else result for place, result in enumerate(results)]


@family.rule(ops.WhileOp)
def unroll_small_loop(op: ops.WhileOp, build: Build) -> Sequence[SSAValue] | None:
    """A short loop of elementwise work, such as Threefry's rounds, is unrolled, so that it becomes one kernel."""
    counter, body = counter_of(op), op.regions[1].block
    if not counter or not is_plain_loop(op):
        return None
    *work, end = ops_of(body)
    is_short = counter.trips * len(work) <= _MOST_UNROLLED_OPS and all(isinstance(each, FUSIBLE) for each in work)
    if counter.trips > 1 and not (is_short and max(tensor_of(x).size for x in op.results) >= _LEAST_UNROLLED_ELEMENTS):
        return None
    values: list[SSAValue] = list(op.operands)
    for _ in range(counter.trips):
        copies = dict[SSAValue, SSAValue](zip(body.args, values, strict=True))
        for each in work:
            build.copy(each, copies)
        values = [copies.get(value, value) for value in end.operands]
    return values


@family.rule(ops.WhileOp)
def hoist_invariants(op: ops.WhileOp, build: Build) -> tuple[()] | None:
    """Work that depends on no variable of a loop is done once before it, unless its result is large and cheap."""
    staying: dict[SSAValue, tuple[int, LazyOp]] = {}
    copies: dict[SSAValue, SSAValue] = {}

    def copy_out(inner: LazyOp) -> Sequence[SSAValue]:
        needed, waiting = set[SSAValue](), list(inner.operands)
        while waiting:
            if (value := waiting.pop()) in staying and value not in copies and value not in needed:
                needed.add(value)
                waiting += staying[value][1].operands
        for _, earlier in sorted(map(staying.__getitem__, needed)):
            build.copy(earlier, copies)
        return build.copy(inner, copies)

    for inner in ops_of(op.regions[1].block):
        if not isinstance(inner, (*FUSIBLE, *COMPUTING)) or inner.attrs.extra or len(inner.results) != 1:
            continue
        if not all(operand in staying or not is_inside(operand, op) for operand in inner.operands):
            continue
        if inner.regions and any(
            is_inside(x, op) and not is_inside(x, inner) for each in walk(inner) for x in each.operands
        ):
            continue
        if _is_worth_hoisting(inner):
            inner.result.replace_all_uses_with(*copy_out(inner))
            erase_op(inner)
        else:
            staying[inner.result] = len(staying), inner
    return CHANGED if copies else None


def _is_worth_hoisting(op: LazyOp) -> bool:
    nbytes = tensor_of(op.result).nbytes
    if isinstance(op, GENERATING):
        return False
    return nbytes <= ALWAYS_HOISTED_BYTES or isinstance(op, COMPUTING)
