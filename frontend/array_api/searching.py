"""The standard's searching, sorting and set functions."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from lazyhlo.frontend.array_api.bare_tensor import LazyTensor
from lazyhlo.frontend.array_api.corrections import Array, convert
from lazyhlo.frontend.array_api.indexing import take
from lazyhlo.frontend.array_api.manipulation import Integers, common
from lazyhlo.frontend.array_api.operands import alike, as_tensor
from lazyhlo.frontend.array_api.promotion import dtype_of
from lazyhlo.frontend.array_api.recording import record_call, recorded
from lazyhlo.frontend.complaints import translating


@recorded(1)
def argmax(x: Array, /, axis: int | None = None, *, keepdims: bool = False) -> Array:
    return jnp.argmax(x, axis, keepdims=keepdims).astype(np.int64)


@recorded(1)
def argmin(x: Array, /, axis: int | None = None, *, keepdims: bool = False) -> Array:
    return jnp.argmin(x, axis, keepdims=keepdims).astype(np.int64)


@recorded(1)
def count_nonzero(x: Array, /, axis: Integers | None = None, *, keepdims: bool = False) -> Array:
    return jnp.count_nonzero(x, axis, keepdims).astype(np.int64)


def where(condition: Any, x1: Any, x2: Any, /) -> LazyTensor:
    return record_call(_where, [as_tensor(condition), *alike(x1, x2)])


def _where(condition: Array, x1: Array, x2: Array) -> Array:
    return jnp.where(convert(condition, dtype_of(bool)), *common(x1, x2))


@recorded(1)
def sort(x: Array, /, axis: int | None = -1, *, descending: bool = False, stable: bool = True) -> Array:
    return jnp.sort(x, axis, descending=descending, stable=stable)


@recorded(1)
def argsort(x: Array, /, axis: int | None = -1, *, descending: bool = False, stable: bool = True) -> Array:
    return jnp.argsort(x, axis, descending=descending, stable=stable).astype(np.int64)


def searchsorted(x1: Any, x2: Any, /, side: str = "left", sorter: Any = None) -> LazyTensor:
    return record_call(_searchsorted, alike(x1 if sorter is None else take(x1, sorter), x2), side)


def _searchsorted(x1: Array, x2: Array, side: str) -> Array:
    return jnp.searchsorted(*common(x1, x2), side=side).astype(np.int64)


def isin(x1: Any, x2: Any, /, *, invert: bool = False) -> LazyTensor:
    return record_call(_isin, alike(x1, x2), invert)


def _isin(x1: Array, x2: Array, invert: bool) -> Array:
    return jnp.isin(*common(x1, x2), invert=invert)


class UniqueAllResult(NamedTuple):
    values: LazyTensor
    indices: LazyTensor
    inverse_indices: LazyTensor
    counts: LazyTensor


class UniqueCountsResult(NamedTuple):
    values: LazyTensor
    counts: LazyTensor


class UniqueInverseResult(NamedTuple):
    values: LazyTensor
    inverse_indices: LazyTensor


def nonzero(x: Any, /) -> tuple[LazyTensor, ...]:
    return tuple(_on_host(np.nonzero, x))


def unique_all(x: Any, /) -> UniqueAllResult:
    return UniqueAllResult(*_unique(x, return_index=True, return_inverse=True, return_counts=True))


def unique_counts(x: Any, /) -> UniqueCountsResult:
    return UniqueCountsResult(*_unique(x, return_counts=True))


def unique_inverse(x: Any, /) -> UniqueInverseResult:
    return UniqueInverseResult(*_unique(x, return_inverse=True))


def unique_values(x: Any, /) -> LazyTensor:
    return unique_counts(x).values


def _unique(x: Any, **wanted: bool) -> list[LazyTensor]:
    return _on_host(np.unique, x, equal_nan=False, **wanted)


def _on_host(function: Any, x: Any, **options: bool) -> list[LazyTensor]:
    """Read `x` and apply a NumPy function, for results whose shapes depend on its values."""
    values = np.asarray(as_tensor(x))
    with translating(function.__name__):
        return [as_tensor(result) for result in function(values, **options)]
