"""Code that XLA calls but does not compile."""

from lazyhlo.ir.attrs import Attrs
from lazyhlo.ir.fields import Bool, String, Symbol
from lazyhlo.ir.op import LazyOp, Operands, Regions, Results
from lazyhlo.ir.operands import OperandGroup


class TargetName(Symbol):
    """`@name` in lazy text, a string in StableHLO."""

    from_mlir = String.read
    to_mlir = String.show


class CustomCallOp(LazyOp):
    """Calls a handler that is registered with XLA. It declares its result types, and has effects if it says so."""

    name = "lazy.custom_call"
    inputs = OperandGroup()
    call_target_name = TargetName()
    has_side_effect = Bool(default=False)
    lead = "call_target_name"
    takes_any_type = True
    keeps_any_attribute = True

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        return None

    @classmethod
    def has_own_effects(cls, attrs: Attrs) -> bool:
        return bool(attrs.has_side_effect)
