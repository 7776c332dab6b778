"""Returns, calls, and the op that carries whatever has no record."""

from xdsl.traits import IsTerminator, NoTerminator, ReturnLike

from lazyhlo.ir.attrs import Attrs
from lazyhlo.ir.errors import require
from lazyhlo.ir.fields import String, Symbol
from lazyhlo.ir.op import LazyOp, Operands, Regions, Results
from lazyhlo.ir.types import show_types


class ReturnOp(LazyOp):
    """Ends a graph, a function or a region, and gives its results."""

    name = "lazy.return"
    takes_any_type = True
    more_traits = (IsTerminator(), ReturnLike())

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        return ()


class CallOp(LazyOp):
    """Calls a `lazy.func`."""

    name = "lazy.call"
    counterpart = "func.call"
    fields = (Symbol("callee"),)
    lead = callee = "callee"
    takes_any_type = True
    keeps_any_attribute = True

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        (function,) = regions
        given, wanted = show_types(operands), show_types(function.inputs)
        require(given == wanted, f"passes ({given}) to @{attrs.callee}, which takes ({wanted})")
        return function.outputs


class OpaqueOp(LazyOp):
    """An op without a record, with its attributes, regions and declared types intact. It may have effects."""

    name = "lazy.opaque"
    counterpart = None
    op_name = String()
    lead = "op_name"
    region_names = ("region",)
    repeats_region = True
    takes_any_type = True
    keeps_any_attribute = True
    effectful = True
    more_traits = (NoTerminator(),)

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        return None
