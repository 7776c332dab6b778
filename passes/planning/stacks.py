"""Finding the stacks that one loop fills, a slot on each trip, only for later loops to read.

The gradient of a `scan` keeps its residuals this way.
"""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from xdsl.ir import BlockArgument, SSAValue

from lazyhlo.ir import ops
from lazyhlo.ir.op import LazyOp, tensor_of
from lazyhlo.ir.types import Tensor, types_of
from lazyhlo.ir.xdsl_adapter import operands_of, ops_of
from lazyhlo.passes.analysis.cost import LoopCounter, constant_integer, counter_of, is_invariant, results_of

_MOST_TRIPS = 1_000_000
_DEEPEST_INDEX = 6
_ARITHMETIC: dict[type, Callable[..., Any]] = {
    ops.AddOp: operator.add,
    ops.SubtractOp: operator.sub,
    ops.SelectOp: np.where,
}


class Stack(NamedTuple):
    position: int
    """Its index among the variables of the loop that fills it."""
    payload: SSAValue
    """What one trip writes."""
    slot: SSAValue
    reads: list[LazyOp]
    """The `dynamic_slice`s that read it."""
    carriers: list[tuple[LazyOp, int]]
    """The later loops that have it as a variable, and at which position."""


def stacks_of(loop: LazyOp) -> list[Stack]:
    """The largest group of stacks that `loop` fills completely in one order, and that are read in the same places."""
    counter = counter_of(loop)
    values = [*loop.results, *(value for op in ops_of(loop.regions[1].block) for value in op.results)]
    if not all(isinstance(type_, Tensor) for type_ in types_of(values)):
        return []
    if counter is None or loop.attrs.extra or not 1 < counter.trips <= _MOST_TRIPS:
        return []
    stacks = [stack for position in range(len(loop.results)) if (stack := _stack_at(loop, position, counter.trips))]
    orders = {slot: _evaluate(slot, loop, counter) for slot in {stack.slot for stack in stacks}}
    complete = [s for s in stacks if np.array_equal(np.sort(np.ravel(orders[s.slot])), np.arange(counter.trips))]
    groups: dict[object, list[Stack]] = {}
    for stack in complete:
        groups.setdefault((orders[stack.slot].tobytes(), frozenset(read.parent for read in stack.reads)), []).append(
            stack
        )
    return max(groups.values(), key=lambda group: sum(tensor_of(stack.payload).nbytes for stack in group), default=[])


def _stack_at(loop: LazyOp, position: int, trips: int) -> Stack | None:
    condition, body = (region.block for region in loop.regions)
    filled = results_of(body)[position]
    write: Any = filled.owner
    if not isinstance(write, ops.DynamicUpdateSliceOp) or condition.args[position].first_use:
        return None
    whole, payload, *indices = operands_of(write)
    is_private = whole is body.args[position] and whole.has_one_use() and filled.has_one_use()
    if not is_private or not _is_one_slot(whole, payload, indices) or tensor_of(whole).shape[0] != trips:
        return None
    stack, users = Stack(position, payload, indices[0], [], []), []
    for use in loop.results[position].uses:
        later: Any = use.operation
        if not isinstance(later, ops.WhileOp):
            users.append(use)
            continue
        test, argument = (region.block.args[use.index] for region in later.regions)
        if not is_invariant(later, use.index) or test.first_use or later.results[use.index].first_use:
            return None
        if later.attrs.extra:
            return None
        stack.carriers.append((later, use.index))
        returned = (argument.block.last_op, use.index)
        users += [inner for inner in argument.uses if (inner.operation, inner.index) != returned]
    for use in users:
        read: Any = use.operation
        if not isinstance(read, ops.DynamicSliceOp) or not _is_one_slot(whole, read.result, operands_of(read)[1:]):
            return None
        stack.reads.append(read)
    return stack if stack.reads else None


def _is_one_slot(whole: SSAValue, part: SSAValue, indices: Any) -> bool:
    """Whether `part` is one slot of `whole`. Only the first index matters then: the others are clamped to zero."""
    return bool(indices) and tensor_of(part).shape == (1, *tensor_of(whole).shape[1:])


def _evaluate(value: SSAValue, loop: LazyOp, counter: LoopCounter, depth: int = 0) -> Any:
    """What `value` is on each trip, or NaN where it is not simple arithmetic on the counter."""
    op: Any = value.owner
    if isinstance(value, BlockArgument):
        is_counter = value is loop.regions[1].block.args[counter.position]
        return counter.start + counter.step * np.arange(counter.trips) if is_counter else np.nan
    if (constant := constant_integer(value)) is not None:
        return constant
    is_negative_test = isinstance(op, ops.CompareOp) and op.attrs.comparison_direction == "LT"
    rule = operator.lt if is_negative_test else _ARITHMETIC.get(type(op))
    if rule is None or depth > _DEEPEST_INDEX or tensor_of(value).dtype not in {"i1", "i32", "i64"}:
        return np.nan
    operands = [_evaluate(operand, loop, counter, depth + 1) for operand in operands_of(op)]
    return np.nan if any(np.isnan(operand).any() for operand in operands) else rule(*operands)
