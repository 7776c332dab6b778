"""Logic and shifts, element by element."""

from xdsl.traits import Commutative

from lazyhlo.ir import dtypes
from lazyhlo.ir.ops.constraints import BITWISE
from lazyhlo.ir.ops.elementwise import BinaryOp, UnaryOp


class AndOp(BinaryOp):
    """Logical or bitwise and."""

    name = "lazy.and"
    more_traits = (Commutative(),)
    accepts = BITWISE


class OrOp(BinaryOp):
    """Logical or bitwise or."""

    name = "lazy.or"
    more_traits = (Commutative(),)
    accepts = BITWISE


class XorOp(BinaryOp):
    """Logical or bitwise exclusive or."""

    name = "lazy.xor"
    more_traits = (Commutative(),)
    accepts = BITWISE


class ShiftLeftOp(BinaryOp):
    """Shifts the first operand left by the second."""

    name = "lazy.shift_left"
    accepts = dtypes.INTEGER


class ShiftRightArithmeticOp(BinaryOp):
    """Shifts right, and fills with copies of the top bit."""

    name = "lazy.shift_right_arithmetic"
    accepts = dtypes.INTEGER


class ShiftRightLogicalOp(BinaryOp):
    """Shifts right, and fills with zeros."""

    name = "lazy.shift_right_logical"
    accepts = dtypes.INTEGER


class NotOp(UnaryOp):
    """Logical or bitwise not."""

    name = "lazy.not"
    accepts = BITWISE


class PopcntOp(UnaryOp):
    """The number of bits that are set."""

    name = "lazy.popcnt"
    accepts = dtypes.INTEGER


class CountLeadingZerosOp(UnaryOp):
    """The number of zero bits above the highest one that is set."""

    name = "lazy.count_leading_zeros"
    accepts = dtypes.INTEGER
