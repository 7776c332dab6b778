"""Which dtype an op computes in: NumPy 2's rules, extended to the narrow dtypes that only XLA has."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lazyhlo.ir import dtypes
from lazyhlo.ir.caches import memoised
from lazyhlo.runtime.errors import LazyTypeError

DType = np.dtype[Any]
# A Python scalar is weak: it counts as its class, and takes the precision of the tensor beside it.
Kind = DType | type

PYTHON_SCALARS = frozenset({bool, int, float, complex})

_CATEGORIES = {
    "b": dtypes.BOOL,
    "i": dtypes.SIGNED,
    "u": dtypes.UNSIGNED,
    "f": dtypes.FLOAT,
    "c": dtypes.COMPLEX,
}
# `dtype.kind`, which is no use for the dtypes of `ml_dtypes`.
CATEGORY: dict[Any, str] = {dtypes.NUMPY[name]: letter for letter, names in _CATEGORIES.items() for name in names}

_STAND_IN = {"i": np.dtype(np.int8), "u": np.dtype(np.uint8), "f": np.dtype(np.float16)}
_NARROW = frozenset(dtype for dtype in CATEGORY if not issubclass(dtype.type, np.number | np.bool_))


def dtype_of(spelling: Any) -> DType:
    """The dtype that a `dtype=` argument names."""
    try:
        dtype: DType = np.dtype(spelling)
    except (TypeError, ValueError):
        raise LazyTypeError(f"{spelling!r} is not a dtype") from None
    if not dtype.isnative:
        dtype = dtype.newbyteorder("=")
    if dtype not in CATEGORY:
        raise LazyTypeError(f"the dtype {dtype} is not one that XLA can compute with")
    return dtype


@memoised(4096)
def promote(*kinds: Kind) -> DType:
    def by_numpy(known: Sequence[Kind]) -> Sequence[DType]:
        return [np.result_type(*(kind() if isinstance(kind, type) else kind for kind in known))]

    return _resolve(by_numpy, kinds)[0]


def loop_dtypes(ufunc: np.ufunc, *kinds: Kind) -> tuple[DType, ...]:
    """The dtypes to which NumPy converts the operands of `ufunc`."""

    def by_numpy(known: Sequence[Kind]) -> Sequence[DType]:
        if all(isinstance(kind, type) for kind in known):
            known = [np.dtype(kind) for kind in known]
        asked: Any = (*(np.dtype(bool) if kind is bool else kind for kind in known), None)
        return ufunc.resolve_dtypes(asked)[:-1]

    try:
        return _resolve(by_numpy, kinds)
    except TypeError:
        names = " and ".join(f"a Python {kind.__name__}" if isinstance(kind, type) else kind.name for kind in kinds)
        raise LazyTypeError(f"{ufunc.__name__} is not defined for {names}") from None


def _resolve(by_numpy: Callable[[Sequence[Kind]], Sequence[DType]], kinds: Sequence[Kind]) -> tuple[DType, ...]:
    """Apply one of NumPy's rules of promotion to dtypes that it may not know.

    A narrow float promotes as float16 does, two different ones to float32, and a narrow integer to 8 bits.
    """
    if _NARROW.isdisjoint(kinds):
        return tuple(by_numpy(kinds))
    known: list[Any] = [_STAND_IN[CATEGORY[kind]] if kind in _NARROW else kind for kind in kinds]
    halves = {kind for kind, stand_in in zip(kinds, known, strict=True) if stand_in == np.float16}
    half = np.dtype(halves.pop() if len(halves) == 1 else np.float32)
    return tuple(half if dtype == np.float16 else dtype for dtype in by_numpy(known))


@memoised(64)
def inexact(dtype: DType) -> DType:
    """What a mean or a decomposition of this dtype is computed in."""
    return dtype if CATEGORY[dtype] in "fc" else np.dtype(np.float64)


@memoised(64)
def accumulator(dtype: DType) -> DType:
    """What a sum or product of this dtype is computed in."""
    return np.dtype({"b": np.int64, "i": np.int64, "u": np.uint64}.get(CATEGORY[dtype], dtype))


def can_store(source: DType, target: DType) -> bool:
    """Whether an in-place operator may store `source` in `target`, by NumPy's "same_kind" casting."""
    return "buifc".index(CATEGORY[source]) <= "buifc".index(CATEGORY[target])
