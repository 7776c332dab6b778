"""The standard's statistical and utility functions."""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp

from lazyhlo.frontend.array_api.bare_tensor import LazyTensor
from lazyhlo.frontend.array_api.corrections import Array, convert
from lazyhlo.frontend.array_api.manipulation import common
from lazyhlo.frontend.array_api.operands import as_tensor
from lazyhlo.frontend.array_api.promotion import CATEGORY, accumulator, dtype_of, inexact, promote
from lazyhlo.frontend.array_api.recording import record_call, recorded
from lazyhlo.frontend.array_api.view_functions import flatten

Axes = int | Sequence[int] | None


def accumulated(x: Array, dtype: Any) -> Array:
    return convert(x, accumulator(x.dtype) if dtype is None else dtype_of(dtype))


@recorded(1)
def sum(x: Array, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    x = accumulated(x, dtype)
    return jnp.sum(x, axis, x.dtype, keepdims=keepdims)


@recorded(1)
def prod(x: Array, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    x = accumulated(x, dtype)
    return jnp.prod(x, axis, x.dtype, keepdims=keepdims)


@recorded(1)
def cumulative_sum(x: Array, /, axis: int | None = None, dtype: Any = None, *, include_initial: bool = False) -> Array:
    x = jnp.atleast_1d(accumulated(x, dtype))
    return jnp.cumulative_sum(x, axis=axis, dtype=x.dtype, include_initial=include_initial)


@recorded(1)
def cumulative_prod(x: Array, /, axis: int | None = None, dtype: Any = None, *, include_initial: bool = False) -> Array:
    x = jnp.atleast_1d(accumulated(x, dtype))
    return jnp.cumulative_prod(x, axis=axis, dtype=x.dtype, include_initial=include_initial)


def cumsum(x: Any, /, axis: int | None = None, dtype: Any = None) -> Any:
    return cumulative_sum(flatten(x) if axis is None else x, axis, dtype)


def cumprod(x: Any, /, axis: int | None = None, dtype: Any = None) -> Any:
    return cumulative_prod(flatten(x) if axis is None else x, axis, dtype)


@recorded(1)
def max(x: Array, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    return jnp.max(x, axis, keepdims=keepdims)


@recorded(1)
def min(x: Array, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    return jnp.min(x, axis, keepdims=keepdims)


@recorded(1)
def mean(x: Array, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    return _average(_widened(x, dtype), axis, keepdims).astype(inexact(x.dtype) if dtype is None else dtype)


@recorded(1)
def var(x: Array, /, axis: Axes = None, *, correction: float = 0.0, keepdims: bool = False, ddof: float = 0) -> Array:
    return _variance(x, axis, keepdims, correction, ddof).astype(jnp.finfo(inexact(x.dtype)).dtype)


@recorded(1)
def std(x: Array, /, axis: Axes = None, *, correction: float = 0.0, keepdims: bool = False, ddof: float = 0) -> Array:
    return jnp.sqrt(_variance(x, axis, keepdims, correction, ddof)).astype(jnp.finfo(inexact(x.dtype)).dtype)


@recorded(1)
def all(x: Array, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    return jnp.all(convert(x, dtype_of(bool)), axis, keepdims=keepdims)


@recorded(1)
def any(x: Array, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    return jnp.any(convert(x, dtype_of(bool)), axis, keepdims=keepdims)


def diff(x: Any, /, n: int = 1, axis: int = -1, *, prepend: Any = None, append: Any = None) -> LazyTensor:
    parts = [as_tensor(part) for part in (prepend, x, append) if part is not None]
    return record_call(_diff, parts, int(prepend is not None), n, axis)


def _diff(*arguments: Any) -> Array:
    *parts, position, n, axis = arguments
    parts = common(*parts)
    x = parts[position]
    before, after = (parts[0] if position else None), (parts[-1] if position + 1 < len(parts) else None)
    return jnp.diff(x, n, axis, prepend=before, append=after)


def _widened(x: Array, dtype: Any = None) -> Array:
    """`x` in at least float32, since the sum of many halves overflows long before their mean does."""
    x = convert(x, inexact(x.dtype) if dtype is None else dtype_of(dtype))
    return x.astype(promote(x.dtype, dtype_of("float32")))


def _average(x: Array, axis: Axes, keepdims: bool, correction: float = 0) -> Array:
    total = jnp.sum(x, axis, keepdims=keepdims)
    count = x.size if axis is None else math.prod(x.shape[one] for one in (axis if isinstance(axis, tuple) else [axis]))
    return total / jnp.asarray(count - correction if count > correction else 0, x.dtype)


def _variance(x: Array, axis: Axes, keepdims: bool, correction: float, ddof: float) -> Array:
    if correction and ddof:
        raise ValueError("ddof is another name for correction, so give only one of them")
    x = _widened(x)
    deviation = x - _average(x, axis, keepdims=True)
    squares = deviation.real**2 + deviation.imag**2 if CATEGORY[x.dtype] == "c" else deviation * deviation
    return _average(squares, axis, keepdims, correction or ddof)
