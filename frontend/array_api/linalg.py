"""The standard's `linalg` extension, but for the products."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from lazyhlo.frontend.array_api.bare_tensor import LazyTensor
from lazyhlo.frontend.array_api.corrections import Array
from lazyhlo.frontend.array_api.manipulation import Integers, common
from lazyhlo.frontend.array_api.operands import as_tensor
from lazyhlo.frontend.array_api.promotion import inexact
from lazyhlo.frontend.array_api.recording import record_call, recorded
from lazyhlo.frontend.array_api.reductions import accumulated
from lazyhlo.frontend.complaints import translating
from lazyhlo.frontend.handles import as_node
from lazyhlo.runtime.errors import LinAlgError
from lazyhlo.runtime.lazy import steps


class EigResult(NamedTuple):
    eigenvalues: LazyTensor
    eigenvectors: LazyTensor


class QRResult(NamedTuple):
    Q: LazyTensor
    R: LazyTensor


class SlogdetResult(NamedTuple):
    sign: LazyTensor
    logabsdet: LazyTensor


class SVDResult(NamedTuple):
    U: LazyTensor
    S: LazyTensor
    Vh: LazyTensor


def _checked(function: Callable[..., Any], operands: Sequence[Any], problem: str, *args: Any) -> LazyTensor:
    """Computes `function` now, to raise at the caller's line. It returns the result, and where there is none."""
    result, failed = record_call(function, [as_tensor(operand) for operand in operands], *args)
    steps.compute([as_node(result), as_node(failed)])
    if np.asarray(failed).any():
        raise LinAlgError(f"{function.__name__.lstrip('_')}: {problem}")
    return result  # type: ignore[no-any-return]


def _is_singular(x: Array) -> Array:
    """Whether a pivot is exactly zero, which is LAPACK's test and so NumPy's."""
    return jnp.any(jnp.linalg.diagonal(lax.linalg.lu(x)[0]) == 0)


def _has_nan(x: Array) -> Array:
    return jnp.any(jnp.isnan(x), (-2, -1))


def cholesky(x: Any, /, *, upper: bool = False) -> LazyTensor:
    return _checked(_cholesky, [x], "the matrix is not positive definite", upper)


def _cholesky(x: Array, upper: bool) -> tuple[Array, Array]:
    x = _square(x)
    lower = jnp.linalg.cholesky(x.mT.conj() if upper else x, symmetrize_input=False)
    return lower.mT.conj() if upper else lower, _has_nan(lower) & ~_has_nan(x)


@recorded(1)
def det(x: Array, /) -> Array:
    return jnp.linalg.det(_square(x))


@recorded(1)
def slogdet(x: Array, /) -> SlogdetResult:
    return SlogdetResult(*jnp.linalg.slogdet(_square(x)))


@recorded(1)
def eig(x: Array, /) -> EigResult:
    return EigResult(*jnp.linalg.eig(_square(x)))


@recorded(1)
def eigvals(x: Array, /) -> Array:
    return jnp.linalg.eigvals(_square(x))


@recorded(1)
def eigh(x: Array, /) -> EigResult:
    return EigResult(*jnp.linalg.eigh(_square(x), symmetrize_input=False))


@recorded(1)
def eigvalsh(x: Array, /) -> Array:
    return jnp.linalg.eigvalsh(_square(x), symmetrize_input=False)


def inv(x: Any, /) -> LazyTensor:
    return _checked(_inv, [x], "the matrix is singular")


def _inv(x: Array) -> tuple[Array, Array]:
    x = _square(x)
    return jnp.linalg.inv(x), _is_singular(x)


def solve(x1: Any, x2: Any, /) -> LazyTensor:
    return _checked(_solve, [x1, x2], "the matrix is singular")


def _solve(x1: Array, x2: Array) -> tuple[Array, Array]:
    rows = x2.shape[-2:][:1]
    if rows != _square(x1).shape[-1:]:
        raise ValueError(f"the right-hand side must be a vector or matrices with {x1.shape[-1]} rows")
    x1, x2 = common(_square(x1), _floating(x2))
    return jnp.linalg.solve(x1, x2), _is_singular(x1)


def matrix_power(x: Any, n: int, /) -> LazyTensor:
    with translating("matrix_power"):
        n = operator.index(n)
    return record_call(_matrix_power, [inv(x) if n < 0 else as_tensor(x)], abs(n))


def _matrix_power(x: Array, n: int) -> Array:
    _square(x)
    return jnp.linalg.matrix_power(x, n)


@recorded(1)
def qr(x: Array, /, mode: str = "reduced") -> QRResult:
    if mode not in ("reduced", "complete"):
        raise ValueError(f"mode is 'reduced' or 'complete', not {mode!r}")
    return QRResult(*jnp.linalg.qr(_matrices(x), mode))


@recorded(1)
def svd(x: Array, /, full_matrices: bool = True) -> SVDResult:
    return SVDResult(*jnp.linalg.svd(_matrices(x), full_matrices))


@recorded(1)
def svdvals(x: Array, /) -> Array:
    return jnp.linalg.svdvals(_matrices(x))


def matrix_rank(x: Any, /, *, rtol: Any = None) -> LazyTensor:
    return _checked(_matrix_rank, [x] if rtol is None else [x, rtol], "the matrix holds NaN or infinity")


def _matrix_rank(x: Array, rtol: Array = None) -> tuple[Array, Array]:
    values = jnp.linalg.svdvals(_matrices(x))
    cutoff = _tolerance(x, rtol)[..., None] * jnp.max(values, -1, keepdims=True, initial=0)
    return jnp.sum(values > cutoff, -1, np.int64), ~jnp.isfinite(x).all()


def pinv(x: Any, /, *, rtol: Any = None) -> LazyTensor:
    return record_call(_pinv, [as_tensor(one) for one in (x, rtol) if one is not None])


def _pinv(x: Array, rtol: Array = None) -> Array:
    return jnp.linalg.pinv(_matrices(x), _tolerance(x, rtol))


@recorded(1)
def trace(x: Array, /, *, offset: int = 0, dtype: Any = None) -> Array:
    entries = accumulated(jnp.linalg.diagonal(x, offset=offset), dtype)
    return jnp.sum(entries, -1, entries.dtype)


@recorded(1)
def vector_norm(x: Array, /, *, axis: Integers | None = None, keepdims: bool = False, ord: float = 2) -> Array:
    if ord == math.inf and not x.size:
        return jnp.sum(jnp.abs(_floating(x)), axis, keepdims=keepdims)
    return jnp.linalg.vector_norm(_floating(x), axis=axis, keepdims=keepdims, ord=ord)


@recorded(1)
def matrix_norm(x: Array, /, *, keepdims: bool = False, ord: float | str = "fro") -> Array:
    return jnp.linalg.matrix_norm(_matrices(x), keepdims=keepdims, ord=ord)


def norm(x: Any, /, ord: Any = None, axis: Integers | None = None, keepdims: bool = False) -> LazyTensor:
    """NumPy's older spelling of the two norms."""
    x = as_tensor(x)
    if isinstance(axis, tuple) and len(axis) == 2:
        return record_call(_norm, [x], ord, axis, keepdims)
    if axis is None and ord is not None and x.ndim != 1:
        return record_call(_norm, [x], ord, tuple(range(x.ndim)), keepdims)
    return vector_norm(x, axis=axis, keepdims=keepdims, ord=2 if ord is None else ord)


def _norm(x: Array, ord: float | str | None, axes: tuple[int, ...], keepdims: bool) -> Array:
    if len(axes) != 2:
        raise ValueError("with ord and no axis, the operand must be a vector or a matrix")
    result = jnp.linalg.matrix_norm(_matrices(jnp.moveaxis(x, axes, (-2, -1))), ord="fro" if ord is None else ord)
    return jnp.expand_dims(result, axes) if keepdims else result


def _floating(x: Array) -> Array:
    return x.astype(inexact(x.dtype))


def _matrices(x: Array) -> Array:
    if x.ndim < 2:
        raise LinAlgError("the operand must be a matrix or a stack of matrices")
    return _floating(x)


def _square(x: Array) -> Array:
    if _matrices(x).shape[-1] != x.shape[-2]:
        raise LinAlgError(f"the last two axes must have one size, but {x.shape[-2]} != {x.shape[-1]}")
    return _floating(x)


def _tolerance(x: Array, rtol: Array) -> Array:
    """`rtol` in the precision of `x`. Its default is the standard's, which is not JAX's."""
    limits = jnp.finfo(inexact(x.dtype))
    return jnp.asarray(max(x.shape[-2:]) * limits.eps if rtol is None else rtol).astype(limits.dtype)
