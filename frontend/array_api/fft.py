"""The standard's `fft` extension."""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from lazyhlo.frontend.array_api.bare_tensor import LazyTensor
from lazyhlo.frontend.array_api.corrections import Array
from lazyhlo.frontend.array_api.inspection import check_device
from lazyhlo.frontend.array_api.manipulation import Integers
from lazyhlo.frontend.array_api.operands import as_tensor
from lazyhlo.frontend.array_api.promotion import CATEGORY, dtype_of, inexact, promote
from lazyhlo.frontend.array_api.recording import record_call, recorded
from lazyhlo.runtime.errors import LazyValueError

Sizes = Sequence[int] | None


def _one_axis(name: str) -> Callable[..., LazyTensor]:
    def transform(x: Array, /, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Array:
        _check_sizes([x.shape[normalize_axis_index(axis, x.ndim)] if n is None else n])
        return getattr(jnp.fft, name)(_floating(x), n, axis, norm)

    transform.__name__ = transform.__qualname__ = name
    return recorded(1)(transform)


def _several_axes(name: str) -> Callable[..., LazyTensor]:
    def transform(x: Array, /, s: Sizes = None, axes: Sizes = None, norm: str | None = "backward") -> Array:
        if axes is None:
            axes = range(x.ndim) if s is None else range(-len(s), 0)
        axes = normalize_axis_tuple(tuple(axes), x.ndim)
        if s is not None:
            if len(s) != len(axes):
                raise ValueError("s and axes must have one length")
            s = [x.shape[axis] if size == -1 else size for size, axis in zip(s, axes, strict=True)]
        _check_sizes([x.shape[axis] for axis in axes] if s is None else s)
        # XLA transforms at most three axes at once.
        x = _floating(x)
        groups = [slice(start, start + 3) for start in range(0, len(axes) - 3, 3)]
        last = slice(3 * len(groups), None)
        plain = jnp.fft.ifftn if name.startswith("i") else jnp.fft.fftn
        stages = [*((plain, group) for group in groups), (getattr(jnp.fft, name), last)]
        for function, group in reversed(stages) if name == "rfftn" else stages:
            x = function(x, None if s is None else s[group], axes[group], norm)
        return x

    transform.__name__ = transform.__qualname__ = name
    return recorded(1)(transform)


fft, ifft, rfft, irfft, hfft, ihfft = map(_one_axis, ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"))
fftn, ifftn, rfftn, irfftn = map(_several_axes, ("fftn", "ifftn", "rfftn", "irfftn"))


@recorded(1)
def fftshift(x: Array, /, axes: Integers | None = None) -> Array:
    return jnp.fft.fftshift(x, None if axes is None else normalize_axis_tuple(axes, x.ndim, allow_duplicate=True))


@recorded(1)
def ifftshift(x: Array, /, axes: Integers | None = None) -> Array:
    return jnp.fft.ifftshift(x, None if axes is None else normalize_axis_tuple(axes, x.ndim, allow_duplicate=True))


def fftfreq(n: int, /, d: float = 1.0, *, dtype: Any = None, device: Any = None) -> LazyTensor:
    check_device(device)
    return record_call(_frequencies, [as_tensor(d)], n, dtype, signed=True)


def rfftfreq(n: int, /, d: float = 1.0, *, dtype: Any = None, device: Any = None) -> LazyTensor:
    check_device(device)
    return record_call(_frequencies, [as_tensor(d)], n, dtype, signed=False)


def _frequencies(spacing: Array, n: int, dtype: Any, signed: bool) -> Array:
    _check_sizes([n])
    dtype = dtype_of(dtype)
    if CATEGORY[dtype] != "f":
        raise TypeError(f"frequencies are real numbers, not {dtype}")
    cycles = (jnp.arange(n) + n // 2) % n - n // 2 if signed else jnp.arange(n // 2 + 1)
    return (cycles * (1.0 / (n * spacing.astype(np.float64)))).astype(dtype)


def _floating(x: Array) -> Array:
    return x.astype(promote(inexact(x.dtype), np.dtype(np.float32)))


def _check_sizes(sizes: Sequence[int]) -> None:
    for size in sizes:
        if type(size) is not int or size < 1:
            raise LazyValueError(f"a transform needs a positive whole number of points, not {size!r}")
