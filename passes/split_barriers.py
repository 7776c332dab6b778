"""Give each value of an `optimization_barrier` a barrier of its own.

    %c, %d = lazy.optimization_barrier %a, %b       becomes     %c = lazy.optimization_barrier %a
                                                                %d = lazy.optimization_barrier %b

The values stay hidden from simplification, but need no longer be live together. `fit-memory` does this because its
stages take over the order that the barrier asked for. A barrier on a token orders effects, and stays whole.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from lazyhlo.ir import ops
from lazyhlo.ir.module import graph_of
from lazyhlo.ir.op import LazyOp
from lazyhlo.ir.types import TOKEN, types_of
from lazyhlo.ir.xdsl_adapter import operands_of
from lazyhlo.passes.framework.rewriting import insert_before, sweep
from lazyhlo.passes.framework.statistics import count
from lazyhlo.passes.framework.typed_pass import TypedPass


@dataclass(frozen=True)
class SplitBarriers(TypedPass):
    """Give each value of a barrier a barrier of its own."""

    name = "split-barriers"

    def apply_typed(self, op: ModuleOp) -> None:
        count("barriers split", sweep(graph_of(op).body, _split))


def _split(op: LazyOp) -> Sequence[SSAValue] | None:
    operands = operands_of(op)
    if not isinstance(op, ops.OptimizationBarrierOp) or len(operands) < 2 or TOKEN in types_of(operands):
        return None
    return [insert_before(op, ops.OptimizationBarrierOp, operand)[0] for operand in operands]
