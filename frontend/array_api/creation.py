"""The standard's creation functions. Sizes are part of the compiled program; values are parameters."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from lazyhlo.frontend.array_api.bare_tensor import LazyTensor
from lazyhlo.frontend.array_api.corrections import Array, convert
from lazyhlo.frontend.array_api.inspection import MAX_DIMENSIONS, check_device
from lazyhlo.frontend.array_api.manipulation import Integers, integers, stack
from lazyhlo.frontend.array_api.operands import alike, as_tensor, host_array, is_on_device, scalar, tensor_as, uploaded
from lazyhlo.frontend.array_api.promotion import CATEGORY, dtype_of, inexact, promote
from lazyhlo.frontend.array_api.recording import record_call, recorded
from lazyhlo.frontend.complaints import translating
from lazyhlo.runtime.errors import LazyBufferError, LazyValueError


def asarray(obj: Any, /, dtype: Any = None, *, device: Any = None, copy: bool | None = None) -> LazyTensor:
    """A lazy tensor with the values that `obj` has now. Later writes to a NumPy array do not show through."""
    check_device(device)
    dtype = None if dtype is None else dtype_of(dtype)
    if isinstance(obj, LazyTensor) and (dtype is None or dtype == obj.dtype):
        return obj.copy() if copy else obj
    if copy is False:
        raise LazyValueError("copy=False cannot be met: a lazy tensor never shares memory with another object")
    if _holds_tensors(obj):
        obj = stack([asarray(item, dtype) for item in obj])
    if dtype is None:
        return uploaded(obj)
    return astype(obj, dtype, copy=False) if is_on_device(obj) else uploaded(host_array(obj, dtype))


def _holds_tensors(obj: Any, depth: int = 0) -> bool:
    """Whether a nested list has a lazy tensor in it, which NumPy would read."""
    if not isinstance(obj, list | tuple) or depth > MAX_DIMENSIONS:
        return False
    kinds = set(map(type, obj))
    nested = not kinds.isdisjoint((list, tuple))
    return LazyTensor in kinds or (nested and any(_holds_tensors(item, depth + 1) for item in obj))


def array(obj: Any, /, dtype: Any = None, *, device: Any = None) -> LazyTensor:
    return asarray(obj, dtype, device=device, copy=True)


def astype(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None) -> LazyTensor:
    check_device(device)
    x, dtype = x if isinstance(x, LazyTensor) else uploaded(x), dtype_of(dtype)
    if x.dtype == dtype:
        return x.copy() if copy else x
    return record_call(_astype, [x], dtype)


def _astype(x: Array, dtype: Any) -> Array:
    return convert(x, dtype)


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> LazyTensor:
    check_device(device)
    if isinstance(x, LazyTensor):
        return asarray(x, copy=copy)
    if copy is False:
        raise LazyBufferError("copy=False cannot be met: a lazy tensor never shares memory with another object")
    if isinstance(x, np.ndarray | jax.Array):
        return as_tensor(x)
    with translating("from_dlpack"):
        try:
            return as_tensor(np.from_dlpack(x))
        except (BufferError, RuntimeError):  # NumPy has no bfloat16 and cannot see a GPU's memory.
            with jax.enable_x64(True):
                return as_tensor(jnp.copy(jnp.from_dlpack(x)).block_until_ready())


def full(shape: Integers, fill_value: Any, dtype: Any = None, *, device: Any = None) -> LazyTensor:
    check_device(device)
    fill = as_tensor(fill_value) if dtype is None else tensor_as(fill_value, dtype_of(dtype))
    return record_call(_full, [fill], shape, fill.dtype if dtype is None else dtype_of(dtype))


def _full(fill: Array, shape: Integers, dtype: Any) -> Array:
    return jnp.broadcast_to(convert(fill, dtype), _sizes(shape))


def zeros(shape: Integers, dtype: Any = None, *, device: Any = None) -> LazyTensor:
    check_device(device)
    return record_call(_zeros, [], shape, dtype_of(dtype))


def _zeros(shape: Integers, dtype: Any) -> Array:
    return jnp.zeros(_sizes(shape), dtype)


def ones(shape: Integers, dtype: Any = None, *, device: Any = None) -> LazyTensor:
    check_device(device)
    return record_call(_ones, [], shape, dtype_of(dtype))


def _ones(shape: Integers, dtype: Any) -> Array:
    return jnp.ones(_sizes(shape), dtype)


def empty(shape: Integers, dtype: Any = None, *, device: Any = None) -> LazyTensor:
    return zeros(shape, dtype, device=device)


def full_like(x: Any, /, fill_value: Any, dtype: Any = None, *, device: Any = None) -> LazyTensor:
    shape, dtype = _like(x, dtype)
    return full(shape, fill_value, dtype, device=device)


def zeros_like(x: Any, /, dtype: Any = None, *, device: Any = None) -> LazyTensor:
    return zeros(*_like(x, dtype), device=device)


def ones_like(x: Any, /, dtype: Any = None, *, device: Any = None) -> LazyTensor:
    return ones(*_like(x, dtype), device=device)


def empty_like(x: Any, /, dtype: Any = None, *, device: Any = None) -> LazyTensor:
    return zeros_like(x, dtype, device=device)


def _like(x: Any, dtype: Any) -> tuple[tuple[int, ...], Any]:
    model = x if isinstance(x, np.ndarray | jax.Array) else as_tensor(x)
    return model.shape, model.dtype if dtype is None else dtype


def eye(n_rows: int, n_cols: int | None = None, /, k: int = 0, dtype: Any = None, *, device: Any = None) -> LazyTensor:
    check_device(device)
    return record_call(_eye, [], (n_rows, n_rows if n_cols is None else n_cols), k, dtype_of(dtype))


def _eye(shape: tuple[int, int], k: int, dtype: Any) -> Array:
    rows, columns = _sizes(shape)
    return jnp.eye(rows, columns, _diagonal(k, shape), dtype)


@recorded(1)
def tril(x: Array, /, k: int = 0) -> Array:
    return jnp.tril(x, _diagonal(k, x.shape))


@recorded(1)
def triu(x: Array, /, k: int = 0) -> Array:
    return jnp.triu(x, _diagonal(k, x.shape))


def _diagonal(k: int, shape: tuple[int, ...]) -> int:
    """The offset `k`, clamped to the matrix, since JAX computes with it in 32 bits."""
    limit = max(shape, default=0) + 1
    return max(-limit, min(*integers(k), limit))


def arange(start: Any, /, stop: Any = None, step: Any = 1, dtype: Any = None, *, device: Any = None) -> LazyTensor:
    check_device(device)
    with translating("arange"):
        start, stop, step = (_number(one) for one in ((0, start, step) if stop is None else (start, stop, step)))
        if step == 0:
            raise ValueError("the step must not be zero")
        if not all(isinstance(one, int) or math.isfinite(one) for one in (start, stop, step)):
            raise ValueError("the start, stop and step must be finite")
        whole = not any(isinstance(one, float) for one in (start, stop, step))
        length = max(0, -((start - stop) // step) if whole else math.ceil((stop - start) / step))
        dtype = dtype_of((np.int64 if whole else float) if dtype is None else dtype)
        if CATEGORY[dtype] in "iu":
            start, step = int(start), int(start + step) - int(start)
            np.array([start, start + (length - 1) * step] if length else [], dtype)  # Raises if they do not fit.
            # Arithmetic modulo 2**64 serves every integer dtype.
            terms = [scalar(one % 2**64, np.dtype(np.uint64)) for one in (start, step)]
        else:
            terms = [scalar(one, np.dtype(np.float64)) for one in (start, (start + step) - start)]
    return record_call(_arange, terms, length, dtype)


def _arange(start: Array, step: Array, length: int, dtype: Any) -> Array:
    return (start + jnp.arange(length, dtype=start.dtype) * step).astype(dtype)


def _number(value: Any) -> Any:
    number = value.item() if hasattr(value, "item") else value
    if not isinstance(number, int | float):
        raise TypeError(f"expected a real number, not {value!r}")
    return number


def linspace(
    start: Any, stop: Any, /, num: int = 50, *, dtype: Any = None, device: Any = None, endpoint: bool = True
) -> LazyTensor:
    check_device(device)
    ends = alike(*(float(end) if type(end) is int else end for end in (start, stop)))
    return record_call(_linspace, ends, num, dtype, endpoint)


def _linspace(start: Array, stop: Array, num: int, dtype: Any, endpoint: bool) -> Array:
    exact = inexact(promote(start.dtype, stop.dtype))
    dtype = exact if dtype is None else dtype_of(dtype)
    start, stop = jnp.broadcast_arrays(start.astype(exact), stop.astype(exact))
    index = jnp.arange(*_sizes(num)).reshape(num, *[1] * start.ndim)
    intervals = max(num - 1 if endpoint else num, 1)
    points = start + index.astype(exact) * ((stop - start) / jnp.asarray(intervals, exact))
    points = jnp.where(index == intervals, stop, points)
    return convert(jnp.floor(points) if CATEGORY[dtype] in "iu" else points, dtype)


def meshgrid(*arrays: Any, indexing: str = "xy") -> tuple[LazyTensor, ...]:
    return record_call(_meshgrid, [as_tensor(one) for one in arrays], indexing=indexing) if arrays else ()


def _meshgrid(*arrays: Array, indexing: str) -> tuple[Array, ...]:
    return tuple(jnp.meshgrid(*(one.ravel() for one in arrays), indexing=indexing))


def _sizes(shape: Integers) -> tuple[int, ...]:
    sizes = integers(shape)
    if any(size < 0 for size in sizes):
        raise ValueError(f"a size cannot be negative, as in {shape}")
    return sizes
