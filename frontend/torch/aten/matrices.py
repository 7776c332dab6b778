"""Matrix products, distances and Fourier transforms."""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import torch
from jax import Array, lax

from lazyhlo.frontend.torch.aten.arithmetic import scaled
from lazyhlo.frontend.torch.aten.reductions import norm
from lazyhlo.frontend.torch.aten.table import Cast, NotRecordable, Spec, math_dtype, rule, rules, widen
from lazyhlo.frontend.torch.tensor.dtypes import numpy_dtype
from lazyhlo.runtime.errors import LazyRuntimeError


def require_one_dtype(*operands: Array | None) -> None:
    """Meta kernels let mixed dtypes through. The CPU kernel then says what is wrong."""
    if len({operand.dtype for operand in operands if operand is not None}) > 1:
        raise NotRecordable


@rule("mm.default bmm.default mv dot", cast=Cast.NONE)
def product(a: Array, b: Array) -> Array:
    require_one_dtype(a, b)
    return jnp.matmul(a, b, preferred_element_type=math_dtype(a.dtype))


def _blend(x: Array, term: Array, beta: Any, alpha: Any) -> Array:
    beta, alpha = (factor if isinstance(factor, int) else factor.astype(term.dtype) for factor in (beta, alpha))
    # With beta == 0, a NaN in `x` must not reach the result.
    return scaled(term, alpha) + (widen(x) if isinstance(beta, int) else jnp.where(beta == 0, 0, beta * widen(x)))


@rule("addmm.default baddbmm.default addmv", cast=Cast.NONE)
def add_product(x: Array, a: Array, b: Array, beta: Any, alpha: Any) -> Array:
    require_one_dtype(x, a, b)
    return _blend(x, product(a, b), beta, alpha)


@rule("mm.dtype bmm.dtype", cast=Cast.NONE, checks_itself=True)
def product_as(a: Array, b: Array, dtype: torch.dtype) -> Array:
    """A product with `out_dtype`, which PyTorch has for CUDA but not for CPU."""
    if a.ndim != b.ndim or a.ndim < 2 or (*a.shape[:-2], a.shape[-1]) != b.shape[:-1]:
        raise LazyRuntimeError(f"matrices of shapes {list(a.shape)} and {list(b.shape)} cannot be multiplied")
    if a.dtype != b.dtype or numpy_dtype(dtype) not in (a.dtype, math_dtype(a.dtype)):
        raise LazyRuntimeError("the matrices need one dtype, and out_dtype must be that, or float32 for a half type")
    return product(a, b).astype(numpy_dtype(dtype))


@rule("addmm.dtype baddbmm.dtype", cast=Cast.NONE, checks_itself=True)
def add_product_as(x: Array, a: Array, b: Array, dtype: torch.dtype, beta: Any, alpha: Any) -> Array:
    term = widen(product_as(a, b, dtype))
    return _blend(jnp.broadcast_to(x, term.shape), term, beta, alpha).astype(numpy_dtype(dtype))


rules(
    {
        "_int_mm": lambda a, b: jnp.matmul(a, b, preferred_element_type=jnp.int32),
        "addbmm": lambda x, a, b, beta, alpha: _blend(x, product(a, b).sum(0), beta, alpha),
        "vdot": lambda a, b: product(jnp.conj(a), b),
    },
    cast=Cast.NONE,
)


@rule("linalg_matrix_exp")
def matrix_exp(a: Array) -> Array:
    """Halve each matrix until its norm is at most 1, sum the series there, and square the sum as often."""
    size = jnp.abs(a).sum(-2, keepdims=True).max(-1, keepdims=True)
    halvings = jnp.where(jnp.isfinite(size), jnp.maximum(jnp.frexp(size)[1], 0), 0)
    small, identity = a * jnp.ldexp(jnp.ones_like(size), -halvings), jnp.eye(a.shape[-1], dtype=a.dtype)
    # The first term left out, 1 / 12! or 1 / 19!, is below the type's rounding.
    terms = 11 if size.dtype == jnp.float32 else 18

    def add_term(done: Array, total: Array) -> Array:
        return identity + small @ total / (terms - done).astype(size.dtype)

    total = lax.fori_loop(jnp.int32(0), jnp.int32(terms), add_term, jnp.broadcast_to(identity, a.shape))
    total = lax.fori_loop(jnp.int32(0), halvings.max(), lambda i, x: jnp.where(i < halvings, x @ x, x), total)
    return jnp.exp(a) if a.shape[-1] == 1 else jnp.where(jnp.isfinite(size), total, jnp.nan)


@rule("_cdist_forward")
def cdist(a: Array, b: Array, p: float) -> Array:
    return norm(a[..., :, None, :] - b[..., None, :, :], p, -1)


@rule("_pdist_forward")
def pdist(x: Array, p: float) -> Array:
    # The pairs are ops and not a table, so that they follow a size. From the end, rows have 1, 2, ... pairs.
    last, count = x.shape[0] - 1, x.shape[0] * (x.shape[0] - 1) // 2
    later = count - 1 - jnp.arange(count, dtype=jnp.int64)
    row = ((jnp.sqrt(8 * later.astype(jnp.float64) + 2) - 1) / 2).astype(jnp.int64)
    return norm(x[last - 1 - row] - x[last - later + row * (row + 1) // 2], p, -1)


@rule("linalg_solve_triangular")
def solve_triangular(a: Array, b: Array, upper: bool, left: bool, unit: bool, *, out: Spec) -> Array:
    a, b = jnp.broadcast_to(a, out.shape[:-2] + a.shape[-2:]), jnp.broadcast_to(b, out.shape)
    return lax.linalg.triangular_solve(a, b, left_side=left, lower=not upper, unit_diagonal=unit)


def _normalized(x: Array, normalization: int, shape: Sequence[int], dims: Sequence[int]) -> Array:
    """ATen's `normalization` is 0 for none, 1 for the square root of the signal's size, and 2 for its size."""
    return x / math.prod(shape[dim] for dim in dims) ** (normalization / 2)


@rule("_fft_c2c", cast=Cast.NONE)
def fft_c2c(x: Array, dims: Sequence[int], normalization: int, forward: bool) -> Array:
    for dim in dims:
        x = jnp.fft.fft(x, axis=dim) if forward else jnp.fft.ifft(x, axis=dim, norm="forward")
    return _normalized(x, normalization, x.shape, dims)


@rule("_fft_r2c", cast=Cast.NONE)
def fft_r2c(x: Array, dims: Sequence[int], normalization: int, onesided: bool) -> Array:
    last = (jnp.fft.rfft if onesided else jnp.fft.fft)(x, axis=dims[-1])
    return _normalized(fft_c2c(last, dims[:-1], 0, True), normalization, x.shape, dims)


@rule("_fft_c2r", cast=Cast.NONE)
def fft_c2r(x: Array, dims: Sequence[int], normalization: int, last_size: int) -> Array:
    signal = jnp.fft.irfft(fft_c2c(x, dims[:-1], 0, False), last_size, dims[-1], norm="forward")
    return _normalized(signal, normalization, signal.shape, dims)
