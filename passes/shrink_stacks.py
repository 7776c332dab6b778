"""Recompute across loops: a loop stacks fewer values, and the loops that read them work out the rest.

    first loop:  stack a, stack exp(a)              first loop:  stack a
    second loop: read a, read exp(a)    becomes     second loop: read a, compute exp(a)

The gradient of a `scan` is such a pair. For a given price of a byte, the best values to stack are a minimum cut of the
first loop's body.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import BlockArgument, Operation, SSAValue

from lazyhlo.ir import dtypes, ops
from lazyhlo.ir.errors import UsageError
from lazyhlo.ir.module import copy_op, graph_of, walk
from lazyhlo.ir.op import LazyOp, tensor_of
from lazyhlo.ir.types import types_of
from lazyhlo.ir.xdsl_adapter import erase_op, operands_of, ops_of
from lazyhlo.passes.analysis.cost import is_invariant
from lazyhlo.passes.analysis.liveness import LiveValue, MemoryModel
from lazyhlo.passes.analysis.tasks import ModuleFacts, can_repeat, reads_of
from lazyhlo.passes.dce import remove_unused
from lazyhlo.passes.framework.rewriting import insert_before
from lazyhlo.passes.framework.statistics import count
from lazyhlo.passes.framework.typed_pass import TypedPass
from lazyhlo.passes.planning.stacks import Stack, stacks_of


@dataclass(frozen=True)
class ShrinkStacks(TypedPass):
    """Make loops stack fewer values, and recompute the rest where they are read."""

    name = "shrink-stacks"
    flops_per_byte: float = 64.0
    """The most that it spends to save a byte."""

    def __post_init__(self) -> None:
        if not 0 <= self.flops_per_byte < 1e18:
            raise UsageError(f"flops_per_byte of {self.name} must be from 0 to 1e18, not {self.flops_per_byte}")

    def apply_typed(self, op: ModuleOp) -> None:
        count("values recomputed", len(shrink_stacks(op, self.flops_per_byte)))


class _Cut(NamedTuple):
    stored: list[SSAValue]
    repeated: list[LazyOp]
    """The ops that the readers run again, in the order of the body."""


def stacking_loops(module: ModuleOp) -> list[LazyOp]:
    return [op for op in walk(graph_of(module)) if isinstance(op, ops.WhileOp) and stacks_of(op)]


def shrink_stacks(module: ModuleOp, flops_per_byte: float) -> list[LiveValue]:
    """Stop stacking what costs less than `flops_per_byte` to recompute. Gives the values that are now recomputed."""
    model, recomputed = MemoryModel(module), []
    # A loop is replaced when its variables change, but its body lasts.
    for body in [loop.regions[1].block for loop in stacking_loops(module)]:
        loop: Any = body.parent_op()
        stacks = stacks_of(loop)
        if not stacks:
            continue
        facts = model.facts
        cut = _cheapest_cut(loop, stacks, facts, flops_per_byte)
        if sum(map(facts.bytes_of, cut.stored)) < 0.98 * sum(facts.bytes_of(stack.payload) for stack in stacks):
            recomputed += model.describe(
                [value for op in cut.repeated if facts.costs.of_op(op) for value in op.results]
            )
            _restack(loop, stacks, cut)
            model = MemoryModel(module)
    remove_unused(graph_of(module).body, model.facts.effects)
    return recomputed


def _cheapest_cut(loop: LazyOp, stacks: Sequence[Stack], facts: ModuleFacts, flops_per_byte: float) -> _Cut:
    """Choose what to stack. The source's side of the cut is what the readers need, and the ops that they repeat."""
    import networkx as nx  # It is slow to import, and few programs get here.

    body, trips = loop.regions[1].block, tensor_of(loop.results[stacks[0].position]).shape[0]
    carried = {operand for stack in stacks for later, _ in stack.carriers for operand in operands_of(later)}
    network: Any = nx.DiGraph()
    network.add_node("sink")
    network.add_edges_from(("source", stack.payload) for stack in stacks)
    pending, seen = [stack.payload for stack in stacks], set()
    while pending:
        value = pending.pop()
        op: Any = value.owner
        if value in seen or (op is not body and op.parent is not body):
            continue
        seen.add(value)
        price = int(flops_per_byte * facts.bytes_of(value))
        if _is_fixed(value, loop):
            outer = operands_of(loop)[body.args.index(value)]
            is_kept_anyway = outer in carried or isinstance(outer, BlockArgument)
            network.add_edge(value, "sink", capacity=0 if is_kept_anyway else price // trips)
        elif op is body or op in facts.effects or not can_repeat(op):
            network.add_edge(value, "sink", capacity=price)
        else:
            network.add_edge(value, op, capacity=price)
            network.add_edge(op, "sink", capacity=facts.costs.of_op(op) + 1)
            network.add_edges_from((op, read) for read in reads_of(op))
            pending += reads_of(op)
    _, (needed, _) = nx.minimum_cut(network, "source", "sink", flow_func=nx.flow.boykov_kolmogorov)
    repeated = [op for op in ops_of(body) if op in needed]
    wanted = dict.fromkeys(
        [*(stack.payload for stack in stacks), *(value for op in repeated for value in reads_of(op))]
    )
    stored = [value for value in wanted if value in seen and value.owner not in needed and not _is_fixed(value, loop)]
    return _Cut(stored, repeated)


def _is_fixed(value: SSAValue, loop: LazyOp) -> bool:
    return isinstance(value, BlockArgument) and is_invariant(loop, value.index)


def _restack(loop: LazyOp, stacks: Sequence[Stack], cut: _Cut) -> None:
    body, trips = loop.regions[1].block, tensor_of(loop.results[stacks[0].position]).shape[0]
    fixed: dict[SSAValue, SSAValue] = {arg: operands_of(loop)[arg.index] for arg in body.args if _is_fixed(arg, loop)}
    payloads = {read: stack.payload for stack in stacks for read in stack.reads}
    end: Any = body.last_op
    initial: list[SSAValue] = []
    for value in cut.stored:
        type_ = tensor_of(value)
        zero = _constant(loop, type_.dtype)
        initial += insert_before(loop, ops.BroadcastInDimOp, zero, shape=(trips, *type_.shape))
        _, whole = (region.block.insert_arg(initial[-1].type, len(region.block.args)) for region in loop.regions)
        (part,) = insert_before(end, ops.ReshapeOp, value, shape=(1, *type_.shape))
        indices = _indices(end, stacks[0].slot, type_.rank)
        end.operands = [*operands_of(end), *insert_before(end, ops.DynamicUpdateSliceOp, whole, part, *indices)]
    grown = _rebuild(loop, [*operands_of(loop), *initial], ())
    new_stacks = grown.results[len(grown.results) - len(initial) :]
    # The reads of one slot in one block share a recomputation.
    shared: dict[tuple[Any, SSAValue], dict[SSAValue, SSAValue]] = {}
    for read in [op for op in walk(grown.parent_op()) if op in payloads]:
        key = (read.parent, slot := operands_of(read)[1])
        if key not in shared:
            shared[key] = mapping = dict(fixed)
            for value, whole in zip(cut.stored, new_stacks, strict=True):
                shape = tensor_of(value).shape
                (part,) = insert_before(
                    read, ops.DynamicSliceOp, whole, *_indices(read, slot, len(shape)), slice_sizes=(1, *shape)
                )
                (mapping[value],) = insert_before(read, ops.ReshapeOp, part, shape=shape)
            for op in cut.repeated:
                read.parent.insert_op_before(copy_op(op, mapping), read)
        read.result.replace_all_uses_with(shared[key].get(payloads[read], payloads[read]))
        erase_op(read)
    dropped: dict[LazyOp, list[int]] = defaultdict(list)
    for later, position in (carrier for stack in stacks for carrier in stack.carriers):
        dropped[later].append(position)
    for later, positions in dropped.items():
        _rebuild(later, operands_of(later), positions)
    _rebuild(grown, operands_of(grown), [stack.position for stack in stacks])


def _constant(anchor: LazyOp, dtype: str) -> SSAValue:
    return insert_before(anchor, ops.ConstantOp, value=np.zeros((), dtypes.NUMPY[dtype]))[0]


def _indices(anchor: LazyOp, slot: SSAValue, rank: int) -> list[SSAValue]:
    return [slot, *[_constant(anchor, tensor_of(slot).dtype)] * rank]


def _rebuild(loop: LazyOp, operands: Sequence[SSAValue], dropped: Collection[int]) -> Any:
    """Replace `loop` by one with these operands, less the variables at `dropped`, which nothing else may use."""
    kept = [position for position in range(len(operands)) if position not in dropped]
    regions = [loop.detach_region(region) for region in loop.regions]
    body = regions[1].block
    end: Any = body.last_op
    returned = operands_of(end)
    end.operands = [returned[position] for position in kept]
    for position in sorted(dropped, reverse=True):
        if isinstance(write := returned[position].owner, Operation):
            erase_op(write)
        for region in regions:
            region.block.erase_arg(region.block.args[position])
    remaining = [operands[position] for position in kept]
    new = ops.WhileOp.make(remaining, loop.attrs, types_of(remaining), regions, loop.location)
    assert loop.parent
    loop.parent.insert_op_before(new, loop)
    for position, result in zip(kept, new.results, strict=True):
        if position < len(loop.results):
            loop.results[position].replace_all_uses_with(result)
    erase_op(loop)
    return new
