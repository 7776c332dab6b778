"""Python numbers that do not fit an op's dtype.

Some of CPU's kernels refuse such a number, and others wrap it or compute in a wider type. So CPU's own kernel is asked,
on tiny tensors. A call's signature holds each number's magnitude, so it is asked once for all that are alike.
"""

import bisect
import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from lazyhlo.frontend.torch.dispatch.results import call_on
from lazyhlo.frontend.torch.dispatch.signatures import (
    CallSignature,
    HostTensor,
    Number,
    Operand,
    Operator,
    operands_of,
    substitute,
)

_INTEGERS = (torch.uint8, torch.int8, torch.uint16, torch.int16, torch.uint32, torch.int32, torch.int64)
_FLOATS = (
    *(torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.float8_e5m2),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
)


def _limits(dtype: torch.dtype) -> tuple[float, float]:
    if dtype == torch.bool:
        return 0, 1
    limits = torch.finfo(dtype) if dtype.is_floating_point or dtype.is_complex else torch.iinfo(dtype)
    return limits.min, limits.max


def _first_numbers_past_a_limit() -> list[float]:
    # An unsigned type takes integers down to minus its maximum, and wraps them.
    ends = [(low, -high, high) for low, high in map(_limits, (torch.bool, *_INTEGERS, *_FLOATS))]
    return sorted({edge for *lows, high in ends for edge in (*lows, min(high + 1, math.nextafter(high, math.inf)))})


_real_magnitude = functools.partial(bisect.bisect_right, _first_numbers_past_a_limit())
# For each kind of number, a function that is equal for two numbers only if the same dtypes hold them.
MAGNITUDES: dict[type, Callable[[Any], Any]] = {
    **dict.fromkeys((bool, int, float), _real_magnitude),
    complex: lambda value: (_real_magnitude(value.real), _real_magnitude(value.imag), not value.imag),
}


def _is_ordinary(value: Any, dtype: torch.dtype) -> bool:
    """Whether every op takes this number in this dtype. A negative integer is no exponent, for one."""
    low, high = _limits(dtype)
    return not isinstance(value, complex) and (low if dtype.is_floating_point else 0) <= value <= high


def _number_in(operand: Operand) -> Any:
    return operand.value if isinstance(operand, Number | HostTensor) else None


def refuse_as_cpu_does(operator: Operator, call: CallSignature, results: list[torch.dtype]) -> None:
    """Raise CPU's error, if it has one for the numbers in this call. `results` are the dtypes that the call makes."""
    operands = list(operands_of(call))
    dtypes = {*results, *(operand.view.dtype for operand in operands if not isinstance(operand, Number))}
    numbers = [number for number in map(_number_in, operands) if number is not None]
    if all(_is_ordinary(number, dtype) for number in numbers for dtype in dtypes):
        return
    try:
        _try_on_cpu(operator, call, lambda number: type(number)(1))
    except Exception:
        return  # It is the tiny tensors that CPU objects to.
    _try_on_cpu(operator, call, lambda number: number)


def _try_on_cpu(operator: Operator, call: CallSignature, replace: Callable[[Any], Any]) -> None:
    # Not one element, for which some kernels have a path of their own.
    def tiny(_name: str, operand: Operand) -> Any:
        if isinstance(operand, Number):
            return replace(operand.value)
        if _number_in(operand) is not None:
            return torch.tensor(replace(_number_in(operand)), dtype=operand.view.dtype, device="cpu")
        shape = [min(size, 2) for size in operand.view.shape]
        return torch.full(shape, operand.view.dtype == torch.bool, dtype=operand.view.dtype, device="cpu")

    arguments = substitute(call, tiny)
    for name in {"size", "pad"} & arguments.keys():
        arguments[name] = [min(max(size, 0), 2) for size in arguments[name]]
    if "generator" in operator.defaults:
        arguments["generator"] = torch.Generator()  # The user's random numbers on CPU must stay as they are.
    call_on("cpu", operator, arguments)
