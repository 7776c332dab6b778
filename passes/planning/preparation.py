"""Bringing a module into the form that the planner works on: flat, and with no op that is needlessly large."""

from collections import Counter
from collections.abc import Sequence

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from lazyhlo.ir import ops
from lazyhlo.ir.module import Module, copy_module, graph_of, walk
from lazyhlo.ir.op import LazyOp
from lazyhlo.ir.partitioning import partition_count
from lazyhlo.ir.result_spaces import result_ports
from lazyhlo.ir.types import TOKEN, types_of
from lazyhlo.ir.xdsl_adapter import operands_of
from lazyhlo.passes.alias_buffers import AliasBuffers
from lazyhlo.passes.analysis.effects import ops_with_effects
from lazyhlo.passes.canonicalize import Canonicalize
from lazyhlo.passes.cse import CommonSubexpressionElimination
from lazyhlo.passes.dce import DeadCodeElimination
from lazyhlo.passes.framework.rewriting import insert_before, sweep
from lazyhlo.passes.framework.statistics import counting_into
from lazyhlo.passes.framework.target import TargetDescription
from lazyhlo.passes.inline import Inline
from lazyhlo.passes.planning.branches import join_conditionals
from lazyhlo.passes.planning.convolutions import put_features_last
from lazyhlo.passes.planning.pooling import loop_over_images
from lazyhlo.passes.planning.writing import NOT_INLINEABLE, STAGE_PREFIX


def prepare(original: ModuleOp, target: TargetDescription) -> Module:
    """A copy of `original` that computes the same."""
    module = copy_module(original)
    for op in walk(module):
        # An earlier plan is undone: cse merges its recomputations again.
        if isinstance(op, ops.CallOp) and op.attrs.extra == NOT_INLINEABLE and op.attrs.callee.startswith(STAGE_PREFIX):
            op.attrs = op.attrs.of(ops.CallOp, {"callee": op.attrs.callee})
    with counting_into(Counter()):
        for pass_ in (Inline(), Canonicalize(), CommonSubexpressionElimination(), DeadCodeElimination()):
            pass_.apply(Context(), module)
    graph = graph_of(module)
    # A stage hides the transfer that would say where a result is.
    graph.update_signature(results=result_ports(graph))
    body = graph.body
    join_conditionals(body, ops_with_effects(module))
    sweep(body, _split_barrier)
    if target.needs_features_last:
        sweep(body, put_features_last)
    if target.expands_pooling and partition_count(module) == 1:
        sweep(body, loop_over_images)
    return module


def expected_aliases(module: ModuleOp) -> dict[int, int]:
    """The result that reuses each of some parameters, as `alias-buffers` has decided or will."""
    graph = graph_of(module)
    signature = graph.signature
    if any(port.donatable and port.alias is None and port.unaliased is None for port in signature.parameters):
        with counting_into(Counter()):
            AliasBuffers().apply(Context(), module)
    ports, graph.signature = graph.signature.parameters, signature
    return {index: port.alias for index, port in enumerate(ports) if port.alias is not None}


def _split_barrier(op: LazyOp) -> Sequence[SSAValue] | None:
    """The stages take over the order that a barrier asks for. Each value stays hidden from simplification."""
    operands = operands_of(op)
    if not isinstance(op, ops.OptimizationBarrierOp) or len(operands) < 2 or TOKEN in types_of(operands):
        return None
    return [insert_before(op, ops.OptimizationBarrierOp, operand)[0] for operand in operands]
