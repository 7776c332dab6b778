"""Nodes for data that comes from outside: NumPy arrays, JAX arrays and Python scalars."""

from typing import Any

import ml_dtypes
import numpy as np

from lazyhlo.ir import dtypes
from lazyhlo.ir.caches import memoised
from lazyhlo.ir.errors import excerpt
from lazyhlo.ir.signature import DEVICE
from lazyhlo.ir.types import Tensor
from lazyhlo.runtime import jax_adapter
from lazyhlo.runtime.arguments import await_array, check_alive, put
from lazyhlo.runtime.errors import LazyOverflowError
from lazyhlo.runtime.forks import is_forked, use_xla
from lazyhlo.runtime.lazy.configuration import current_settings
from lazyhlo.runtime.lazy.nodes import Node, Scalar, buffer_origin, settled
from lazyhlo.runtime.lazy.pacing import note_upload

_PYTHON_DTYPES = {bool: "i1", int: "i64", float: "f64", complex: "complex<f64>"}


@memoised(64)
def scalar_origin(dtype: str) -> Scalar:
    return Scalar(Tensor((), dtype))


@memoised(64)
def integer_range(dtype: str) -> range:
    """The Python integers that a scalar of this dtype can be made from."""
    if dtype not in dtypes.INTEGER:
        return range(-(2**1023), 2**1023)
    limits = ml_dtypes.iinfo(dtypes.NUMPY[dtype])
    return range(int(limits.min), int(limits.max) + 1)


def scalar(value: complex, dtype: str | None = None) -> Node:
    origin = scalar_origin(dtype or _PYTHON_DTYPES[type(value)])
    if type(value) is int and value not in integer_range(origin.type.dtype):
        shown = excerpt(str(value)) if value.bit_length() < 4096 else f"of {value.bit_length()} bits"
        wanted = dtypes.NUMPY[origin.type.dtype]
        raise LazyOverflowError(f"the Python integer {shown} is out of range for {wanted}")
    node = Node()
    node.origin = origin
    node.operands = ()
    node.type = origin.type
    node.value = value
    return node


def upload(array: np.ndarray[Any, Any], sharding: Any = None) -> Node:
    """A copy of `array` on the device."""
    type_ = Tensor(array.shape, dtypes.from_numpy(array.dtype))
    if not array.dtype.isnative:
        array = array.astype(dtypes.NUMPY[type_.dtype])
    sharding = sharding or jax_adapter.single_device_sharding(current_settings().device, DEVICE)
    if is_forked():
        # A pool hangs if its worker raises while it unpickles a task, so the error waits for the tensor's first use.
        return settled(buffer_origin(type_, sharding, True), type_, array)
    note_upload(type_.nbytes)
    return settled(buffer_origin(type_, sharding, True), type_, put(array, sharding))


def borrow(array: Any) -> Node:
    """A JAX array as it is. Its owner may go on using it, so it is never donated."""
    use_xla()
    check_alive(array, "the JAX array")
    type_ = Tensor(array.shape, dtypes.from_numpy(array.dtype))
    if not jax_adapter.has_default_layout(array):
        await_array(array, "the JAX array")
        return upload(np.asarray(array), array.sharding)
    note_upload(type_.nbytes)
    return settled(buffer_origin(type_, array.sharding, False), type_, array)
