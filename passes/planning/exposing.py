"""Bringing large values out from behind the loops and branches that would keep them whole.

    %c = lazy.matmul %x, %y                         lazy.while ... {
    lazy.while ... {                    becomes       %c = lazy.matmul %x, %y
      ... %c ...                                      ... %c ...

A cut cannot pass into a body. A value that the body makes for itself can be split there.
"""

from collections.abc import Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from lazyhlo.ir import ops
from lazyhlo.ir.module import copy_op, graph_of, walk
from lazyhlo.ir.op import LazyOp
from lazyhlo.ir.types import types_of
from lazyhlo.ir.xdsl_adapter import operands_of, ops_of, replace_operands
from lazyhlo.passes.analysis.cost import constant_integer, is_invariant, results_of
from lazyhlo.passes.analysis.tasks import ModuleFacts, reads_of
from lazyhlo.passes.framework.building import Build
from lazyhlo.passes.framework.matching import made_by
from lazyhlo.passes.framework.rewriting import sweep
from lazyhlo.passes.planning.cuts import LAYOUTS, Cuts

# A value is made again only from whole values that together are this many times smaller.
_LEAST_SAVING = 4


def take_known_branches(module: ModuleOp) -> int:
    """Replace each `case` that has one branch or a constant index, as JAX's `platform_dependent` leaves them."""

    def inline(op: LazyOp) -> Sequence[SSAValue] | None:
        if not isinstance(op, ops.CaseOp) or op.attrs.extra:
            return None
        index = constant_integer(op.operands[0]) if len(op.regions) > 1 else 0
        if index is None:
            return None
        branch = op.regions[index if 0 <= index < len(op.regions) else -1].block
        build, copies = Build(op), dict[SSAValue, SSAValue]()
        for inner in ops_of(branch)[:-1]:
            build.copy(inner, copies)
        return [copies.get(value, value) for value in results_of(branch)]

    return sweep(graph_of(module).body, inline)


def unroll_generators(module: ModuleOp, above: int) -> None:
    """Unroll the short loops of elementwise work on large values, so that Threefry's bits can be made in pieces."""

    def unroll(op: LazyOp) -> Sequence[SSAValue] | None:
        if not isinstance(op, ops.WhileOp) or all(type_.nbytes <= above for type_ in types_of(op.results)):
            return None
        from lazyhlo.passes.rewrites.loops import unroll_small_loop

        return unroll_small_loop(op, Build(op))

    sweep(graph_of(module).body, unroll)


def absorb_transposes(module: ModuleOp) -> None:
    """Let a product read its right matrix as it lies, or a loop around it would be given a transposed copy."""

    def absorb(op: LazyOp) -> Sequence[SSAValue] | None:
        if not isinstance(op, ops.DotGeneralOp) or op.rhs_batching_dimensions:
            return None
        turned, summed = made_by(op.rhs, ops.TransposeOp), tuple(op.rhs_contracting_dimensions)
        if not turned or tuple(turned.permutation) != (1, 0) or len(summed) != 1:
            return None
        return Build(op).like(op, op.lhs, turned.operand, rhs_contracting_dimensions=[1 - summed[0]])

    sweep(graph_of(module).body, absorb)


def sink_large_values(module: ModuleOp, above: int) -> None:
    """Let loops and branches make the values of more than `above` bytes that they read whole from outside."""
    if not any(isinstance(op, ops.WhileOp | ops.IfOp | ops.CaseOp) for op in walk(graph_of(module))):
        return
    from lazyhlo.passes.rewrites.loops import carry_only_what_changes

    cuts = Cuts(ModuleFacts(module))

    def stop_carrying(op: LazyOp) -> Sequence[SSAValue] | None:
        if not isinstance(op, ops.WhileOp):
            return None
        fixed = (value for at, value in enumerate(op.operands) if is_invariant(op, at))
        return carry_only_what_changes(op, Build(op)) if any(cuts.weight(value) > above for value in fixed) else None

    sweep(graph_of(module).body, stop_carrying)
    # Outer bodies come first, so that a value sinks through them to the innermost.
    blocks = [graph_of(module).body]
    while holders := [op for block in blocks for op in ops_of(block) if op.regions and cuts.facts.bodies_of(op)]:
        cuts, blocks = Cuts(ModuleFacts(module)), []
        for op in holders:
            for body in cuts.facts.bodies_of(op):
                _sink_into(body, op, cuts, above)
                blocks.append(body)


def _sink_into(body: Block, holder: Any, cuts: Cuts, above: int) -> None:
    inside = {op: None for outer in ops_of(body) for op in (outer, *walk(outer))}
    sunk: set[Operation] = set()
    for value in reads_of(holder):
        if cuts.weight(value) > above and _is_read_whole(value, inside):
            sunk |= _makers(value, holder.parent, cuts, above)
    copies: dict[SSAValue, SSAValue] = {}
    first: Any = body.first_op
    for op in ops_of(holder.parent) if sunk else ():
        if op in sunk:
            body.insert_op_before(copy_op(op, copies), first)
    for op in inside:
        if not copies.keys().isdisjoint(operands_of(op)):
            replace_operands(op, copies)


def _is_read_whole(value: SSAValue, inside: dict[Operation, None]) -> bool:
    """Whether some of these ops read `value`, and none only picks a part of it or hands it on."""
    readers: list[Any] = [use.operation for use in value.uses if use.operation in inside]
    return bool(readers) and all(
        _is_read_whole(op.result, inside)
        if isinstance(op, LAYOUTS)
        else not isinstance(op, ops.DynamicSliceOp | ops.GatherOp | ops.ReturnOp)
        for op in readers
    )


def _makers(value: SSAValue, block: Block, cuts: Cuts, above: int) -> set[Operation]:
    """The ops of `block` that make `value` from much smaller values, or none."""
    makers, sources, pending = set[Operation](), set[SSAValue](), [value]
    while pending:
        op: Any = (each := pending.pop()).owner
        is_data = isinstance(op, ops.ConstantOp) and not op.attrs.value.is_splat
        if op.parent is not block or is_data or cuts.weight(each) <= above or not cuts.rule(op):
            sources.add(each)
        elif op not in makers:
            makers.add(op)
            pending += operands_of(op)
    return makers if _LEAST_SAVING * sum(map(cuts.weight, sources)) <= cuts.weight(value) else set()
