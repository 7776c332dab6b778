"""Steering which values XLA gives a buffer."""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from lazyhlo.ir.attrs import Attrs
from lazyhlo.ir.op import Emit
from lazyhlo.ir.ops.control_flow import OptimizationBarrierOp
from lazyhlo.ir.ops.elementwise import UnaryOp


class MaterializeOp(UnaryOp):
    """The same value, written to memory once: what makes it is not fused into what reads it."""

    name = "lazy.materialize"
    counterpart = None
    flops_per_element = 0

    @classmethod
    def decompose(cls, emit: Emit, operands: Sequence[SSAValue], attrs: Attrs) -> Sequence[SSAValue] | None:
        return emit(OptimizationBarrierOp, *operands, extra=attrs.extra)
