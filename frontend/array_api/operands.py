"""Turning the arguments of a function into tensors."""

from numbers import Number
from typing import Any

import jax
import numpy as np

from lazyhlo.frontend.array_api.bare_tensor import LazyTensor
from lazyhlo.frontend.array_api.promotion import CATEGORY, PYTHON_SCALARS, DType, Kind, promote
from lazyhlo.frontend.complaints import translated, translating
from lazyhlo.ir import dtypes
from lazyhlo.ir.errors import Error, excerpt
from lazyhlo.runtime.errors import LazyTypeError, RecordingError
from lazyhlo.runtime.lazy import inputs

MLIR_NAMES = {dtype: name for name, dtype in dtypes.NUMPY.items()}


def scalar(value: complex, dtype: DType) -> LazyTensor:
    """A parameter of the step. It is for an op's operand only, since it has no buffer to hand to the user."""
    try:
        return LazyTensor._of(inputs.scalar(value, MLIR_NAMES[dtype]))
    except OverflowError as error:
        raise translated(error, "a scalar operand") from None


def uploaded(data: Any) -> LazyTensor:
    try:
        return LazyTensor._from(data)
    except RecordingError:
        raise
    except Error as error:
        raise translated(error, "asarray") from None


def as_tensor(value: Any) -> LazyTensor:
    """`value` in the dtype that NumPy would give it."""
    if type(value) is LazyTensor:
        return value
    if type(value) in PYTHON_SCALARS and not (type(value) is int and value >= 2**63):
        return scalar(value, np.dtype(type(value)))
    if isinstance(value, np.generic) and value.dtype in CATEGORY:
        return scalar(value.item(), value.dtype)
    return uploaded(value)


def tensor_as(value: Any, dtype: DType) -> LazyTensor:
    """Converts host data to `dtype` before it is uploaded. What is on the device already keeps its own dtype."""
    if is_on_device(value):
        return as_tensor(value)
    if type(value) in (int, float) and CATEGORY[dtype] in "fc":
        return scalar(value, dtype)
    array = host_array(value, dtype)
    return uploaded(array) if array.ndim else scalar(array.item(), dtype)


def is_on_device(value: Any) -> bool:
    return isinstance(value, LazyTensor | jax.Array)


def host_array(value: Any, dtype: DType) -> np.ndarray[Any, Any]:
    with translating(f"converting to {dtype}"):
        plain = np.asanyarray(value)
        if plain.dtype.kind == "c" and CATEGORY[dtype] not in "bc":
            raise LazyTypeError("it would drop the imaginary part; take real(x) first")
        # Python integers past 64 bits come as objects, but so does None, which NumPy would turn into NaN.
        if plain.dtype not in CATEGORY and not all(isinstance(one, Number | np.bool_) for one in plain.flat):
            raise LazyTypeError(f"{excerpt(repr(value))} does not hold only numbers")
        return np.asanyarray(value, dtype)


def kind_of(value: Any) -> Kind:
    """What a tensor or a Python scalar counts as in promotion: its dtype, or its class."""
    return value.dtype if type(value) is LazyTensor else type(value)


def alike(*values: Any) -> list[LazyTensor]:
    """Operands that will be promoted together. A Python scalar takes the others' dtype."""
    operands: list[Any] = [value if type(value) in PYTHON_SCALARS else as_tensor(value) for value in values]
    if all(type(operand) is LazyTensor for operand in operands):
        return operands
    dtype = promote(*map(kind_of, operands))
    return [operand if type(operand) is LazyTensor else scalar(operand, dtype) for operand in operands]
