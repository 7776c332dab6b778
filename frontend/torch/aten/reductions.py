"""Reductions and scans."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from lazyhlo.frontend.torch.aten.table import (
    Cast,
    Dims,
    Spec,
    axes,
    convert,
    math_dtype,
    rule,
    rules,
    widen,
)


def _over(reduce: Callable[..., Array]) -> Callable[..., Array]:
    return lambda x, dim=None: reduce(x, axes(x, dim))


def _truth(reduce: Callable[..., Array]) -> Callable[..., Array]:
    """Unlike the others, `any` and `all` take an empty list to mean no axis."""
    return lambda x, dim=None: reduce(x != 0, () if dim == [] else axes(x, dim))


def _variance_and_mean(x: Array, dim: Dims, correction: float | None) -> tuple[Array, Array]:
    x, over = widen(x), axes(x, dim)
    mean = x.mean(over, keepdims=True)
    squares = ((x - mean) * jnp.conj(x - mean)).real.sum(over)
    count = math.prod(x.shape[axis] for axis in over)
    return squares / max(count - (1 if correction is None else correction), 0), mean


def _deviation_and_mean(x: Array, dim: Dims, correction: float | None) -> tuple[Array, Array]:
    variance, mean = _variance_and_mean(x, dim, correction)
    return jnp.sqrt(variance), mean


def norm(x: Array, order: float, over: int | tuple[int, ...]) -> Array:
    size = jnp.abs(x)
    if order == 0:
        return (size != 0).sum(over, dtype=size.dtype)
    if math.isinf(order):
        return (jnp.max if order > 0 else jnp.min)(size, over) if size.size else size.sum(over)
    if order == 2:
        return jnp.sqrt((size * size).sum(over))
    return size.sum(over) if order == 1 else (size**order).sum(over) ** (1 / order)


@rule("linalg_vector_norm", cast=Cast.NONE, static=("ord",))
def vector_norm(x: Array, order: float, dim: Dims, *, out: Spec) -> Array:
    return norm(convert(x, jnp.promote_types(x.dtype, math_dtype(out.dtype))), order, axes(x, dim))


def _running(extremes: Callable[[Array, int], Array], beats: Callable[[Array, Array], Array]) -> Callable[..., Any]:
    """The extreme so far, and where it last occurred. It is NaN from the first NaN on."""

    def scan(x: Array, dim: int) -> tuple[Array, Array]:
        numbers = x.astype(jnp.uint8) if x.dtype == jnp.bool_ else x
        # Not `x == extremes(x)`: XLA may compute `x` again for the comparison, and round it otherwise.
        shift = [(1, -1, 0) if axis == dim else (0, 0, 0) for axis in range(x.ndim)]
        earlier = lax.pad(extremes(numbers, dim), numbers.dtype.type(0), shift)
        wins = beats(numbers, earlier) | (numbers != numbers)
        places = lax.cummax(jnp.where(wins, lax.broadcasted_iota(jnp.int64, x.shape, dim), 0), dim)
        return jnp.take_along_axis(x, places, dim, mode="promise_in_bounds"), places

    return scan


rules(
    {
        "sum": _over(jnp.sum),
        "nansum": _over(jnp.nansum),
        "mean": _over(jnp.mean),
        "prod": _over(jnp.prod),
        "amax max.default": _over(jnp.max),
        "amin min.default": _over(jnp.min),
        "logsumexp": _over(jax.nn.logsumexp),
        "aminmax": lambda x, dim: (jnp.min(x, dim), jnp.max(x, dim)),
        "max.dim": lambda x, dim: (jnp.max(x, dim), x.argmax(dim)),
        "min.dim": lambda x, dim: (jnp.min(x, dim), x.argmin(dim)),
        "cumsum": lambda x, dim: jnp.cumsum(x, dim),
        "cumprod": lambda x, dim: jnp.cumprod(x, dim),
        "logcumsumexp _logcumsumexp": lambda x, dim: lax.cumlogsumexp(x, dim),
        "cummax": _running(lax.cummax, jnp.greater_equal),
        "cummin": _running(lax.cummin, jnp.less_equal),
    }
)

rules(
    {
        "any _is_any_true": _truth(jnp.any),
        "all _is_all_true": _truth(jnp.all),
        "argmax": lambda x, dim: x.argmax(dim),
        "argmin": lambda x, dim: x.argmin(dim),
        "count_nonzero": lambda x, dim: (x != 0).sum(axes(x, dim)),
        "var": lambda x, dim, correction: _variance_and_mean(x, dim, correction)[0],
        "std": lambda x, dim, correction: _deviation_and_mean(x, dim, correction)[0],
        "var_mean": _variance_and_mean,
        "std_mean": _deviation_and_mean,
    },
    cast=Cast.NONE,
    static=("correction",),
)
