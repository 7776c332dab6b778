"""Tuples."""

from lazyhlo.ir.attrs import Attrs
from lazyhlo.ir.errors import plural, require
from lazyhlo.ir.fields import Int
from lazyhlo.ir.op import LazyOp, Operands, Regions, Results
from lazyhlo.ir.operands import Operand
from lazyhlo.ir.types import Tuple


class TupleOp(LazyOp):
    """Packs its operands into one value."""

    name = "lazy.tuple"
    takes_any_type = True

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        return [Tuple(operands)]


class GetTupleElementOp(LazyOp):
    """One element of a tuple."""

    name = "lazy.get_tuple_element"
    operand = Operand()
    index = Int(width="i32")
    takes_any_type = True

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        (operand,) = operands
        require(isinstance(operand, Tuple), f"takes a tuple, but has {operand}")
        count = len(operand.elements)
        require(0 <= attrs.index < count, f"has index = {attrs.index}, but the tuple has {plural(count, 'element')}")
        return [operand.elements[attrs.index]]
