"""Marking what need not be computed at every call."""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from lazyhlo.ir.attrs import Attrs
from lazyhlo.ir.fields import String
from lazyhlo.ir.op import Emit, LazyOp, Operands, Regions, Results
from lazyhlo.ir.operands import Operand


class OnceOp(LazyOp):
    """The same value, which depends on the weights alone. `split_once` makes it a parameter called `path`."""

    name = "lazy.once"
    counterpart = None
    operand = Operand()
    path = String()

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        return operands

    @classmethod
    def decompose(cls, emit: Emit, operands: Sequence[SSAValue], attrs: Attrs) -> Sequence[SSAValue] | None:
        return operands
