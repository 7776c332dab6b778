"""Pooling over the last two or three axes. PyTorch runs one-dimensional pooling through the former."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from lazyhlo.frontend.torch.aten.checks import require_in_range
from lazyhlo.frontend.torch.aten.resizing import Resizing, fitted, resized, resized_backward
from lazyhlo.frontend.torch.aten.table import Spec, along, is_integral, per_axis, positions_in, pullback, rule, rules

Ints = Sequence[int]
# Up to this many elements, a window is unrolled into slices, which XLA fuses into one vectorised loop.
_UNROLL_LIMIT = 27


def _margins(sizes: Ints, results: Ints, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints) -> list[Any]:
    """The padding that gives `results` windows; `ceil_mode` shows only in that count."""
    return [
        (p, (n - 1) * s + d * (k - 1) + 1 - size - p)
        for size, n, k, s, p, d in zip(sizes, results, kernel, stride, padding, dilation, strict=True)
    ]


def _lowest(x: Array) -> Array:
    return jnp.asarray(jnp.iinfo(x.dtype).min if is_integral(x) else -jnp.inf, x.dtype)


def _better(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
    """Of two (value, position) pairs the larger, or the earlier of equals. NaN wins, and the later of two NaNs."""
    takes_b = (b[0] > a[0]) | ((b[0] == a[0]) & (b[1] < a[1])) | ((b[0] != b[0]) & ((a[0] == a[0]) | (b[1] > a[1])))
    return jnp.where(takes_b, b[0], a[0]), jnp.where(takes_b, b[1], a[1])


def max_pool(rank: int, x: Array, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints, *, out: Spec) -> Any:
    kernel, stride, padding, dilation = (per_axis(v, rank) for v in (kernel, stride or kernel, padding, dilation))
    lead, sizes, results = x.ndim - rank, x.shape[-rank:], out.shape[-rank:]
    margins = [(0, 0)] * lead + _margins(sizes, results, kernel, stride, padding, dilation)
    positions = positions_in(sizes, jnp.int32).reshape((1,) * lead + sizes)
    start = _lowest(x), jnp.asarray(positions.size, jnp.int32)
    kernel, stride, dilation = ((1,) * lead + v for v in (kernel, stride, dilation))
    if math.prod(kernel) > _UNROLL_LIMIT:
        pairs = x, jnp.broadcast_to(positions, x.shape)
        return lax.reduce_window(pairs, start, _better, kernel, stride, margins, window_dilation=dilation)
    padded = [lax.pad(v, fill, [(*m, 0) for m in margins]) for v, fill in zip((x, positions), start, strict=True)]

    def tap(offsets: Ints) -> tuple[Array, Array]:
        starts = [o * d for o, d in zip(offsets, dilation, strict=True)]
        limits = [start + (n - 1) * s + 1 for start, n, s in zip(starts[lead:], results, stride[lead:], strict=True)]
        values, places = (lax.slice(v, starts, (*v.shape[:lead], *limits), stride) for v in padded)
        return values, jnp.broadcast_to(places, out.shape)

    return functools.reduce(_better, map(tap, itertools.product(*map(range, kernel))))


def max_pool_backward(rank: int, grad: Array, x: Array, *rest: Any) -> Array:
    planes, positions = math.prod(x.shape[:-rank]), rest[-1]
    flat = jnp.zeros((planes, math.prod(x.shape[-rank:])), grad.dtype)
    rows = jnp.arange(planes, dtype=jnp.int32)[:, None]
    return flat.at[rows, positions.reshape(planes, -1).astype(jnp.int32)].add(grad.reshape(planes, -1)).reshape(x.shape)


@rule("max_unpool2d max_unpool3d")
def max_unpool(x: Array, positions: Array, sizes: Ints, *, out: Spec) -> Array:
    planes, flat = math.prod(x.shape[: -len(sizes)]), math.prod(sizes)
    subscript = jnp.arange(planes)[:, None], require_in_range(positions, flat).reshape(planes, -1)
    return jnp.zeros((planes, flat), x.dtype).at[subscript].set(x.reshape(planes, -1)).reshape(out.shape)


def avg_pool(
    rank: int,
    x: Array,
    kernel: Ints,
    stride: Ints,
    padding: Ints,
    _ceil_mode: bool,
    count_padding: bool,
    divisor: Any,
    *,
    out: Spec,
) -> Array:
    kernel, stride, padding = (per_axis(v, rank) for v in (kernel, stride or kernel, padding))
    lead, sizes, results = x.ndim - rank, x.shape[-rank:], out.shape[-rank:]
    margins = [(0, 0)] * lead + _margins(sizes, results, kernel, stride, padding, (1,) * rank)
    padded = lax.pad(x, x.dtype.type(0), [(*margin, 0) for margin in margins])
    total = lax.reduce_window(padded, x.dtype.type(0), lax.add, (1,) * lead + kernel, (1,) * lead + stride, "VALID")
    if divisor is None:
        divisor = 1
        for axis, (size, n, k, s, p) in enumerate(zip(sizes, results, kernel, stride, padding, strict=True)):
            first, beyond = lax.iota(jnp.int32, n) * s - p, p if count_padding else 0
            if beyond == p and (n - 1) * s + k <= size + 2 * p:  # No window is cut short.
                divisor = divisor * k
            else:
                divisor = divisor * along(
                    jnp.minimum(first + k, size + beyond) - jnp.maximum(first, -beyond), axis, rank
                )
    return lax.div(total, jnp.broadcast_to(jnp.asarray(divisor, x.dtype), total.shape))


def avg_pool_backward(rank: int, grad: Array, x: Array, *geometry: Any) -> Array:
    return pullback(lambda x: avg_pool(rank, x, *geometry, out=grad), x, grad)


def _adaptive_windows(size: int, count: int) -> tuple[Array, Array]:
    """Each window's positions, made equally long by repeating the last, and which of them are not repeats.

    They are ops and not tables, so that they follow a size that changes.
    """
    longest = max(-(-(at + 1) * size // count) - at * size // count for at in range(count))
    start = lax.broadcasted_iota(jnp.int64, (count, longest), 0) * size
    positions = start // count + lax.broadcasted_iota(jnp.int64, (count, longest), 1)
    last = (start + size - 1) // count
    return jnp.minimum(positions, last), positions <= last


def _averaging(axis: int, size: int, count: int) -> Resizing:
    def in_even_windows(x: Array) -> Array:
        return x.reshape(*x.shape[:axis], count, -1, *x.shape[axis + 1 :]).mean(axis + 1)

    def in_any_windows(x: Array) -> Array:
        positions, fresh = _adaptive_windows(size, count)
        counted = fresh.reshape(fresh.shape + (1,) * (x.ndim - axis - 1))
        return jnp.take(x, positions, axis, mode="clip").mean(axis + 1, where=counted)

    if count in (1, size):
        return Resizing(axis, in_even_windows)
    even = max(size // count, 2) * count
    return Resizing(axis, in_any_windows, lambda x: in_even_windows(fitted(x, axis, even)), (size, even))


def _averagings(shape: Ints, results: Ints) -> list[Resizing]:
    return [_averaging(axis, shape[axis], count) for axis, count in enumerate(results, len(shape) - len(results))]


@rule("_adaptive_avg_pool2d _adaptive_avg_pool3d")
def adaptive_avg_pool(x: Array, results: Ints) -> Array:
    return resized(x, _averagings(x.shape, results))


def adaptive_avg_pool_backward(rank: int, grad: Array, x: Array) -> Array:
    return resized_backward(grad, x.shape, _averagings(x.shape, grad.shape[-rank:]))


@rule("adaptive_max_pool2d adaptive_max_pool3d")
def adaptive_max_pool(x: Array, results: Ints) -> tuple[Array, Array]:
    sizes = x.shape[-len(results) :]
    pair = x, jnp.broadcast_to(lax.iota(jnp.int32, math.prod(sizes)).reshape(sizes), x.shape)
    for axis, count in enumerate(results, x.ndim - len(results)):
        windows = tuple(jnp.take(part, _adaptive_windows(x.shape[axis], count)[0], axis, mode="clip") for part in pair)
        pair = lax.reduce(windows, (_lowest(x), jnp.int32(math.prod(sizes))), _better, (axis + 1,))
    return pair


_BY_RANK: dict[str, Callable[..., Any]] = {
    "max_pool{0}d_with_indices": max_pool,
    "max_pool{0}d_with_indices_backward adaptive_max_pool{0}d_backward": max_pool_backward,
    "avg_pool{0}d": avg_pool,
    "avg_pool{0}d_backward": avg_pool_backward,
    "_adaptive_avg_pool{0}d_backward": adaptive_avg_pool_backward,
}
rules({names.format(rank): functools.partial(f, rank) for names, f in _BY_RANK.items() for rank in (2, 3)})
