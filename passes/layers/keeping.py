"""Which values one part keeps for a later one.

Only those that XLA would store anyway, and not all of them. What a forward part keeps lies in memory once for each
layer, so a value that a few elementwise ops make of others that are kept is made again where it is needed.
"""

from collections.abc import Set
from typing import Any

from xdsl.ir import Block, SSAValue

from lazyhlo.ir import ops
from lazyhlo.ir.module import walk
from lazyhlo.ir.op import tensor_of
from lazyhlo.ir.ops.elementwise import ElementwiseOp
from lazyhlo.ir.types import Tensor, type_of
from lazyhlo.ir.xdsl_adapter import ops_of
from lazyhlo.passes.analysis.likeness import inputs_of
from lazyhlo.passes.rewrites.op_kinds import DEAR, FUSIBLE, GENERATING, TRIGONOMETRIC

Needs = dict[SSAValue, set[int]]
"""The levels at which each value is read."""

_RELABELLING = (ops.ReshapeOp, ops.TransposeOp)
_ORDERING = (ops.CompareOp, ops.MaximumOp, ops.MinimumOp)
_SLOW = (*TRIGONOMETRIC, ops.PowerOp, ops.RemainderOp, ops.GatherOp)
# For each element. It is enough for a norm or a GELU, and too little for the random bits of a dropout mask.
_MOST_ARITHMETIC = 8
_MOST_OPS = 48


def stored_ops(block: Block) -> set[Any]:
    """The ops whose results XLA would write to memory. A relabelled value is stored as the value itself."""
    stored, is_read_whole = set(), set[SSAValue]()
    for op in reversed(ops_of(block)):
        if not all(isinstance(type_of(value), Tensor) for value in op.results):
            continue
        if not isinstance(op, FUSIBLE) or isinstance(op, ops.MaterializeOp):
            stored.add(op)
            is_read_whole.update(inputs_of(op))
        elif isinstance(op, _RELABELLING):
            if op.result in is_read_whole:
                is_read_whole.add(op.operand)
        elif not isinstance(op, GENERATING) and (op.result in is_read_whole or isinstance(op, DEAR)):
            stored.add(op)
    return stored


def repeated_ops(block: Block, stored: set[Any], needs: Needs, weights: Set[SSAValue]) -> set[Any]:
    """The ops that each part had better repeat. `needs` is from a cut through `stored`, and is added to."""
    *every_op, end = ops_of(block)
    fixed = _decisive_values(every_op, stored) | {*end.operands}
    repeated: set[Any] = set()

    def recipe(value: SSAValue) -> set[Any] | None:
        """The ops that make `value` again, if they are few and it lets half of its bytes go."""
        size, last = tensor_of(value), max(needs[value])
        found, sources, pending = set[Any](), set[SSAValue](), [value]
        while pending and len(found) <= _MOST_OPS:
            op: Any = (each := pending.pop()).owner
            is_at_hand = each in weights or ((op in stored or op is block) and max(needs[each]) >= last)
            if op in found or (is_at_hand and each is not value):
                continue
            is_small = op in stored and 2 * tensor_of(each).nbytes < size.nbytes
            if _is_quick(op) and not is_small and not (op in stored and each in fixed):
                found.add(op)
                pending += op.operands
            else:
                sources.add(each)
        arithmetic = sum(_is_arithmetic(op) and 2 * tensor_of(op.result).size > size.size for op in found)
        if pending or arithmetic > _MOST_ARITHMETIC or 2 * sum(type_of(x).nbytes for x in sources) > size.nbytes:
            return None
        for each in [*sources, *(op.result for op in found)]:
            needs[each].add(last)
        return found

    for op in every_op:
        if op in stored and _is_quick(op) and len(needs[op.result]) > 1:
            repeated |= recipe(op.result) or set()
    return repeated


def _is_quick(op: Any) -> bool:
    return isinstance(op, FUSIBLE) and not isinstance(op, _SLOW)


def _is_arithmetic(op: Any) -> bool:
    return isinstance(op, ElementwiseOp) and not isinstance(op, ops.MaterializeOp)


def _decisive_values(every_op: list[Any], stored: set[Any]) -> set[SSAValue]:
    """The values whose last bit may count, as in `x == max(x)`. Made again in another kernel, it may differ."""
    decisive = set[SSAValue]()
    for op in reversed(every_op):
        is_copy = isinstance(op, ops.MaterializeOp | ops.OptimizationBarrierOp)
        hands_on = (is_copy or op not in stored) and not decisive.isdisjoint(op.results)
        orders = op.regions and any(isinstance(inner, _ORDERING) for inner in walk(op))
        if hands_on or orders or isinstance(op, ops.CompareOp | ops.CallOp):
            decisive.update(inputs_of(op))
    return decisive
