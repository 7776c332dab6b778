"""Exact or correctly rounded arithmetic, element by element."""

from xdsl.traits import Commutative

from lazyhlo.ir import dtypes
from lazyhlo.ir.operands import Operand
from lazyhlo.ir.ops.constraints import INEXACT, NUMBER
from lazyhlo.ir.ops.elementwise import BinaryOp, ElementwiseOp, UnaryOp


class AddOp(BinaryOp):
    """The sum, or logical or for booleans."""

    name = "lazy.add"
    more_traits = (Commutative(),)


class SubtractOp(BinaryOp):
    """The difference."""

    name = "lazy.subtract"
    accepts = NUMBER


class MultiplyOp(BinaryOp):
    """The product, or logical and for booleans."""

    name = "lazy.multiply"
    more_traits = (Commutative(),)


class DivideOp(BinaryOp):
    """The quotient. That of integers is rounded towards zero."""

    name = "lazy.divide"
    accepts = NUMBER


class RemainderOp(BinaryOp):
    """The remainder of a division. It has the sign of the dividend."""

    name = "lazy.remainder"
    accepts = dtypes.INTEGER | dtypes.FLOAT


class MaximumOp(BinaryOp):
    """The greater of two elements, or NaN if either is."""

    name = "lazy.maximum"
    more_traits = (Commutative(),)


class MinimumOp(BinaryOp):
    """The lesser of two elements, or NaN if either is."""

    name = "lazy.minimum"
    more_traits = (Commutative(),)


class MulhiOp(BinaryOp):
    """The upper half of the full product of two integers."""

    name = "lazy.mulhi"
    counterpart = "chlo.mulhi"
    accepts = dtypes.INTEGER


class FmaOp(ElementwiseOp):
    """`a * b + c` with one rounding. It needs jaxlib 0.12."""

    name = "lazy.fma"
    a = Operand()
    b = Operand()
    c = Operand()
    accepts = dtypes.FLOAT


class NegateOp(UnaryOp):
    """The negation. Unsigned integers wrap around."""

    name = "lazy.negate"
    accepts = NUMBER


class SignOp(UnaryOp):
    """-1, 0 or 1; zeros and NaN are kept, and a complex number is scaled to length 1."""

    name = "lazy.sign"
    accepts = dtypes.SIGNED | INEXACT


class SquareOp(UnaryOp):
    """The element times itself."""

    name = "lazy.square"
    counterpart = "chlo.square"
    accepts = INEXACT


class FloorOp(UnaryOp):
    """Rounds down."""

    name = "lazy.floor"
    accepts = dtypes.FLOAT


class CeilOp(UnaryOp):
    """Rounds up."""

    name = "lazy.ceil"
    accepts = dtypes.FLOAT


class RoundNearestEvenOp(UnaryOp):
    """Rounds to the nearest integer, and a tie to the even one."""

    name = "lazy.round_nearest_even"
    accepts = dtypes.FLOAT


class RoundNearestAfzOp(UnaryOp):
    """Rounds to the nearest integer, and a tie away from zero."""

    name = "lazy.round_nearest_afz"
    accepts = dtypes.FLOAT
