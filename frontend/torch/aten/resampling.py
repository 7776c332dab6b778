"""Upsampling, one axis at a time. The positions and weights are ops too, so that they follow a size that changes."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from lazyhlo.frontend.torch.aten.resizing import Resizing, fitted, resized, resized_backward
from lazyhlo.frontend.torch.aten.table import NotRecordable, along, is_integral, rule

# Where each result element reads, and with what weight, once for each tap of the filter.
Taps = list[tuple[Array, Array | None]]
Filter = Callable[[int, int, float | None, bool, Any], Taps]


def _quotient(a: int, b: int, real: Any) -> Array:
    """Rounded as on CPU. An accelerator's own division in 32 bits is not exact."""
    return (jnp.asarray(a, jnp.float64) / b).astype(real)


def _ratio(size: int, count: int, scale: float | None, real: Any) -> Any:
    return real(1 / scale) if scale else _quotient(size, count, real)


def _nearest(size: int, count: int, scale: float | None, _corners: bool, _real: Any, shift: float = 0) -> Taps:
    source = (jnp.arange(count, dtype=np.float32) + shift) * _ratio(size, count, scale, np.float32)
    return [(jnp.floor(source), None)]


_nearest_exact = functools.partial(_nearest, shift=0.5)


def _source(size: int, count: int, scale: float | None, align_corners: bool, real: Any) -> Array:
    if align_corners:
        return jnp.arange(count, dtype=real) * _quotient(size - 1, max(count - 1, 1), real)
    return (jnp.arange(count, dtype=real) + 0.5) * _ratio(size, count, scale, real) - 0.5


def _linear(size: int, count: int, scale: float | None, align_corners: bool, real: Any) -> Taps:
    source = jnp.maximum(_source(size, count, scale, align_corners, real), 0)
    fraction, whole = source - jnp.floor(source), jnp.floor(source)
    return [(whole, 1 - fraction), (whole + 1, fraction)]


def _cubic(size: int, count: int, scale: float | None, align_corners: bool, real: Any) -> Taps:
    source, a = _source(size, count, scale, align_corners, real), -0.75
    taps: Taps = []
    for offset in (-1, 0, 1, 2):
        t = jnp.abs(source - jnp.floor(source) - offset)
        weight = ((a + 2) * t - (a + 3)) * t * t + 1 if offset in (0, 1) else ((t - 5) * t + 8) * t * a - 4 * a
        taps.append((jnp.floor(source) + offset, weight))
    return taps


def _resizing(taps_of: Filter, axis: int, size: int, count: int, scale: float | None, align_corners: bool) -> Resizing:
    def filtered(x: Array) -> Array:
        terms, real = [], np.float32 if is_integral(x) else x.dtype.type
        for positions, weights in taps_of(size, count, scale, align_corners, real):
            if weights is not None and is_integral(x):
                raise NotRecordable
            term = jnp.take(x, jnp.clip(positions, 0, size - 1).astype(np.int32), axis, mode="clip")
            terms.append(term if weights is None else term * along(weights.astype(x.dtype), axis, x.ndim))
        return functools.reduce(jnp.add, terms)  # type: ignore[no-any-return]

    if taps_of is _linear:
        return Resizing(axis, filtered, lambda x: fitted(x, axis, count), (count, size))
    if taps_of is _cubic or scale not in (None, 2):
        return Resizing(axis, filtered)
    if scale and count == 2 * size:
        return Resizing(axis, lambda x: jnp.repeat(x, 2, axis))
    return Resizing(axis, filtered, lambda x: fitted(jnp.repeat(x, 2, axis), axis, count), (count, 2 * size))


def _resizings(taps_of: Filter, shape: Sequence[int], results: Sequence[int], *options: Any) -> list[Resizing]:
    align_corners = len(options) > len(results) and options[0]
    axes = enumerate(zip(shape[2:], results, options[-len(results) :], strict=True), 2)
    return [_resizing(taps_of, axis, size, count, scale, align_corners) for axis, (size, count, scale) in axes]


def upsample(taps_of: Filter, x: Array, results: Sequence[int], *options: Any) -> Array:
    return resized(x, _resizings(taps_of, x.shape, results, *options))


def upsample_backward(taps_of: Filter, grad: Array, results: Sequence[int], shape: Sequence[int], *rest: Any) -> Array:
    return resized_backward(grad, shape, _resizings(taps_of, shape, results, *rest))


_FILTERS: dict[str, Filter] = {
    "upsample_nearest1d upsample_nearest2d upsample_nearest3d": _nearest,
    "_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d": _nearest_exact,
    "upsample_linear1d upsample_bilinear2d upsample_trilinear3d": _linear,
    "upsample_bicubic2d": _cubic,
}
for _names, _filter in _FILTERS.items():
    for _name in _names.split():
        rule(f"{_name}.default")(functools.partial(upsample, _filter))
        rule(f"{_name}_backward")(functools.partial(upsample_backward, _filter))
