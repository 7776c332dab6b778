"""StableHLO's elementary functions."""

from lazyhlo.ir.fields import MlirText, optional
from lazyhlo.ir.ops.constraints import INEXACT, NUMBER
from lazyhlo.ir.ops.elementwise import BinaryOp, UnaryOp


class ApproximateOp(UnaryOp):
    accepts = INEXACT
    result_accuracy = optional(MlirText())


class ExponentialOp(ApproximateOp):
    """e to the power of the element."""

    name = "lazy.exponential"


class ExponentialMinusOneOp(ApproximateOp):
    """`exp(x) - 1`, accurate near zero."""

    name = "lazy.exponential_minus_one"


class Exp2Op(ApproximateOp):
    """2 to the power of the element. It needs jaxlib 0.12."""

    name = "lazy.exp2"


class LogOp(ApproximateOp):
    """The natural logarithm."""

    name = "lazy.log"


class LogPlusOneOp(ApproximateOp):
    """`log(1 + x)`, accurate near zero."""

    name = "lazy.log_plus_one"


class Log2Op(ApproximateOp):
    """The logarithm to base 2. It needs jaxlib 0.12."""

    name = "lazy.log2"


class LogisticOp(ApproximateOp):
    """`1 / (1 + exp(-x))`."""

    name = "lazy.logistic"


class SqrtOp(ApproximateOp):
    """The square root."""

    name = "lazy.sqrt"


class RsqrtOp(ApproximateOp):
    """The reciprocal of the square root."""

    name = "lazy.rsqrt"


class CbrtOp(ApproximateOp):
    """The cube root."""

    name = "lazy.cbrt"


class SineOp(ApproximateOp):
    """The sine."""

    name = "lazy.sine"


class CosineOp(ApproximateOp):
    """The cosine."""

    name = "lazy.cosine"


class TanOp(ApproximateOp):
    """The tangent."""

    name = "lazy.tan"


class TanhOp(ApproximateOp):
    """The hyperbolic tangent."""

    name = "lazy.tanh"


class PowerOp(BinaryOp):
    """The first operand to the power of the second."""

    name = "lazy.power"
    accepts = NUMBER


class Atan2Op(BinaryOp):
    """The angle of the point whose y is the first operand and whose x is the second."""

    name = "lazy.atan2"
    accepts = INEXACT
