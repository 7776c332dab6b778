"""Comparing elements and choosing between them."""

from lazyhlo.ir import dtypes
from lazyhlo.ir.attrs import Attrs
from lazyhlo.ir.errors import require
from lazyhlo.ir.fields import Enum, optional
from lazyhlo.ir.op import Operands
from lazyhlo.ir.operands import Operand
from lazyhlo.ir.ops.constraints import INEXACT, check_dtype, check_same_dtype
from lazyhlo.ir.ops.elementwise import BinaryOp, ElementwiseOp, UnaryOp

_COMPARED_AS = {
    "NOTYPE": dtypes.ALL,
    "FLOAT": INEXACT,
    "TOTALORDER": dtypes.FLOAT,
    "SIGNED": dtypes.SIGNED,
    "UNSIGNED": dtypes.UNSIGNED | dtypes.BOOL,
}


class CompareOp(BinaryOp):
    """Compares two elements. `TOTALORDER` also orders NaNs and the two zeros."""

    name = "lazy.compare"
    comparison_direction = Enum(choices=("EQ", "NE", "GE", "GT", "LE", "LT"))
    compare_type = optional(Enum(choices=tuple(_COMPARED_AS), kind="comparison_type"))

    @classmethod
    def result_dtype(cls, operands: Operands, attrs: Attrs) -> str:
        dtype, kind = super().result_dtype(operands, attrs), attrs.compare_type
        require(dtype in _COMPARED_AS[kind or "NOTYPE"], f"cannot compare {operands[0]} as {kind}")
        return "i1"


class SelectOp(ElementwiseOp):
    """The second operand where the first is true, and the third elsewhere."""

    name = "lazy.select"
    pred = Operand()
    on_true = Operand()
    on_false = Operand()
    scalar_operands = (0,)

    @classmethod
    def result_dtype(cls, operands: Operands, attrs: Attrs) -> str:
        check_dtype("its condition", operands[0], dtypes.BOOL)
        check_same_dtype("its two choices", operands[1:])
        return operands[1].dtype


class ClampOp(ElementwiseOp):
    """The second operand, raised to the first and then lowered to the third."""

    name = "lazy.clamp"
    min = Operand()
    operand = Operand()
    max = Operand()
    scalar_operands = (0, 2)


class FloatTestOp(UnaryOp):
    accepts = dtypes.FLOAT

    @classmethod
    def result_dtype(cls, operands: Operands, attrs: Attrs) -> str:
        super().result_dtype(operands, attrs)
        return "i1"


class IsFiniteOp(FloatTestOp):
    """Whether the element is neither infinite nor NaN."""

    name = "lazy.is_finite"


class IsInfOp(FloatTestOp):
    """Whether the element is infinite."""

    name = "lazy.is_inf"
    counterpart = "chlo.is_inf"


class IsPosInfOp(FloatTestOp):
    """Whether the element is positive infinity."""

    name = "lazy.is_pos_inf"
    counterpart = "chlo.is_pos_inf"


class IsNegInfOp(FloatTestOp):
    """Whether the element is negative infinity."""

    name = "lazy.is_neg_inf"
    counterpart = "chlo.is_neg_inf"
