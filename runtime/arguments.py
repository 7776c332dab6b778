"""Checking each argument before a call. XLA trusts its caller, and a wrong buffer can abort the process."""

import math
from typing import Any

import jax
import numpy as np

from lazyhlo.ir import dtypes
from lazyhlo.ir.errors import Error, excerpt
from lazyhlo.ir.signature import DEVICE
from lazyhlo.ir.types import Tensor
from lazyhlo.runtime import jax_adapter
from lazyhlo.runtime.forks import use_xla
from lazyhlo.runtime.room import NEGLIGIBLE_BYTES, require_room, run_error, translating_xla

_SCALAR_DTYPES = {
    bool: dtypes.BOOL,
    int: dtypes.ALL - dtypes.BOOL,
    float: dtypes.FLOAT | dtypes.COMPLEX,
    complex: dtypes.COMPLEX,
}


def admit(index: int, value: Any, type_: Tensor, aval: Any, sharding: Any) -> Any:
    """`value` as a buffer of that type in that place. A NumPy array is copied, and a misplaced JAX array is moved."""
    dtype = dtypes.NUMPY[type_.dtype]
    if type(value) is np.ndarray and value.dtype == dtype and value.shape == type_.shape:
        return put(value, sharding, aval)
    if type(value) is jax_adapter.ArrayImpl:
        _check_type(index, value, type_)
        check_alive(value, f"input {index}")
        current, is_plain = value.sharding, jax_adapter.has_default_layout(value)
        if is_plain and (current == sharding or _is_same_place(current, sharding, type_.rank)):
            return value
        await_array(value, f"input {index}")
        if is_plain:
            return move(value, sharding)
    elif type_.dtype in _SCALAR_DTYPES.get(type(value), ()):
        try:
            with np.errstate(all="ignore"):
                value = np.asarray(value, dtype)
        except OverflowError:
            raise Error(f"input {index} is {excerpt(str(value))}, which is out of range for {type_}") from None
    elif isinstance(value, jax.Array | np.ma.MaskedArray) or not hasattr(value, "__array__"):
        raise Error(f"input {index} is a {type(value).__name__}, but must be a NumPy or JAX array of type {type_}")
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise Error(f"input {index} cannot be read as an array: {error}") from None
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    _check_type(index, array, type_)
    return put(array, sharding, aval)


def put(array: np.ndarray[Any, Any], sharding: Any, aval: Any = None) -> Any:
    """Copy a NumPy array to the devices."""
    _require_room_on(sharding, array, "the upload")
    aval = aval or jax_adapter.abstract_value(array.shape, array.dtype, sharding)
    try:
        return jax_adapter.copy_to_devices(array, aval, sharding)
    except (RuntimeError, MemoryError) as error:
        raise run_error("the upload failed", error) from None


def _require_room_on(sharding: Any, array: Any, subject: str) -> None:
    use_xla()
    size = array.nbytes
    if sharding.num_devices > 1:
        size = math.prod(sharding.shard_shape(array.shape)) * array.dtype.itemsize * len(sharding.addressable_devices)
    if size >= NEGLIGIBLE_BYTES and next(iter(sharding.device_set)).platform == "cpu":
        require_room(subject, size)


def move(array: Any, sharding: Any, *, copy: bool = False) -> Any:
    """Put a JAX array in another space, or on other devices, with its dtype intact.

    With `copy`, the result shares no memory with `array`, so either can be donated.
    """
    _require_room_on(sharding, array, "the copy")
    with translating_xla("the copy failed"):
        return _moved(array, sharding, copy)


def _moved(array: Any, sharding: Any, copy: bool) -> Any:
    space = array.sharding.memory_kind
    with jax.enable_x64(True):
        if array.sharding.num_devices == sharding.num_devices == 1:
            return jax.device_put(array, sharding, may_alias=False if copy else None)
        if space != DEVICE and array.is_fully_addressable:
            return put(np.asarray(array), sharding)
        # When it splits anew, JAX keeps the shards that fit whatever `may_alias` says, and leaves them in their space.
        array = jax.device_put(array, sharding if space == sharding.memory_kind else sharding.with_memory_kind(space))
        if not copy and space == sharding.memory_kind:
            return array
        shards = [
            move(shard.data, jax_adapter.single_device_sharding(shard.device, sharding.memory_kind), copy=True)
            for shard in array.addressable_shards
        ]
        return jax.make_array_from_single_device_arrays(array.shape, sharding, shards, dtype=array.dtype)


def check_alive(array: Any, what: str) -> None:
    """Refuse a JAX array whose buffer is gone, and name the call that took it."""
    if array.is_deleted():
        taker = getattr(array, "lazyhlo_taken_at", None)
        cause = f"was donated to the call at {taker[0]}:{taker[1]}" if taker else "was deleted or donated"
        raise Error(f"{what} {cause}, so its buffer is gone; use that call's result, or donate a copy")


def await_array(array: Any, what: str) -> None:
    """Wait for a JAX array, and raise if it has no value. Reading one whose allocation failed aborts the process."""
    try:
        array.block_until_ready()
    except RuntimeError as error:
        check_alive(array, what)
        raise run_error(f"{what} could not be computed", error) from None


def _is_same_place(current: Any, wanted: Any, rank: int) -> bool:
    return bool(current.memory_kind == wanted.memory_kind and current.is_equivalent_to(wanted, rank))


def _check_type(index: int, array: Any, type_: Tensor) -> None:
    dtype = dtypes.NUMPY[type_.dtype]
    if array.shape != type_.shape:
        found, wanted = f"shape {list(array.shape)}", f"shape {list(type_.shape)}"
    elif array.dtype != dtype:
        found, wanted = f"dtype {array.dtype}", f"dtype {dtype}"
    else:
        return
    raise Error(f"input {index} has the {found}, but parameter {index} is {type_}, of {wanted}")
