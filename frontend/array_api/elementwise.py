"""The standard's elementwise functions, and `matmul`, which promotes as they do."""

import math
from typing import Any

from jax import lax

from lazyhlo.frontend.array_api import corrections
from lazyhlo.frontend.array_api.bare_tensor import LazyTensor
from lazyhlo.frontend.array_api.bounds import exceeds
from lazyhlo.frontend.array_api.corrections import Array
from lazyhlo.frontend.array_api.creation import asarray, astype
from lazyhlo.frontend.array_api.inspection import iinfo
from lazyhlo.frontend.array_api.operands import as_tensor
from lazyhlo.frontend.array_api.promotion import CATEGORY
from lazyhlo.frontend.array_api.recording import recorded
from lazyhlo.frontend.array_api.ufuncs import binary, unary
from lazyhlo.runtime.errors import LazyOverflowError


@recorded(1)
def round(x: Array, /, decimals: int = 0) -> Array:
    if CATEGORY[x.dtype] == "c":
        return lax.complex(corrections.round(x.real, decimals), corrections.round(x.imag, decimals))
    return corrections.round(x, decimals)


def clip(x: Any, /, min: Any = None, max: Any = None) -> LazyTensor:
    """Keeps the dtype of `x` unless a bound is of a higher kind, such as a float beside integers."""
    result = x = asarray(x)
    if CATEGORY[x.dtype] in "iu":  # A Python integer past the dtype's end limits nothing.
        min = None if type(min) is int and min <= iinfo(x).min else min
        max = None if type(max) is int and max >= iinfo(x).max else max
    for limit, bound in ((maximum, min), (minimum, max)):
        result = result if bound is None else limit(result, bound)
    same_kind = CATEGORY[result.dtype].replace("u", "i") == CATEGORY[x.dtype].replace("u", "i")
    if same_kind and result.dtype != x.dtype and CATEGORY[x.dtype] in "iu":
        _check_bounds_fit(x, min, max)
    return astype(result, x.dtype if same_kind else result.dtype)


def _check_bounds_fit(x: LazyTensor, min: Any, max: Any) -> None:
    """Raise for a lower bound above the range of the dtype of `x`, or an upper one below it."""
    limits = iinfo(x)
    too_high = min is not None and exceeds(as_tensor(min), -math.inf, limits.max)
    if too_high or (max is not None and exceeds(as_tensor(max), limits.min, math.inf)):
        raise LazyOverflowError(f"clip: a bound gives a result that {x.dtype} cannot hold; convert x first")


abs = unary("abs")
acos = unary("acos")
acosh = unary("acosh")
asin = unary("asin")
asinh = unary("asinh")
atan = unary("atan")
atanh = unary("atanh")
bitwise_invert = unary("bitwise_invert")
ceil = unary("ceil")
conj = unary("conj")
cos = unary("cos")
cosh = unary("cosh")
exp = unary("exp")
expm1 = unary("expm1")
floor = unary("floor")
isfinite = unary("isfinite")
isinf = unary("isinf")
isnan = unary("isnan")
log = unary("log")
log1p = unary("log1p")
log2 = unary("log2")
log10 = unary("log10")
logical_not = unary("logical_not")
negative = unary("negative")
positive = unary("positive")
reciprocal = unary("reciprocal")
sign = unary("sign")
signbit = unary("signbit")
sin = unary("sin")
sinh = unary("sinh")
sqrt = unary("sqrt")
square = unary("square")
tan = unary("tan")
tanh = unary("tanh")
trunc = unary("trunc")

add = binary("add")
atan2 = binary("atan2")
bitwise_and = binary("bitwise_and")
bitwise_left_shift = binary("bitwise_left_shift")
bitwise_or = binary("bitwise_or")
bitwise_right_shift = binary("bitwise_right_shift")
bitwise_xor = binary("bitwise_xor")
copysign = binary("copysign")
divide = binary("divide")
equal = binary("equal")
floor_divide = binary("floor_divide")
greater = binary("greater")
greater_equal = binary("greater_equal")
hypot = binary("hypot")
less = binary("less")
less_equal = binary("less_equal")
logaddexp = binary("logaddexp")
logical_and = binary("logical_and")
logical_or = binary("logical_or")
logical_xor = binary("logical_xor")
maximum = binary("maximum")
minimum = binary("minimum")
multiply = binary("multiply")
nextafter = binary("nextafter")
not_equal = binary("not_equal")
pow = binary("pow")
remainder = binary("remainder")
subtract = binary("subtract")
matmul = binary("matmul")
