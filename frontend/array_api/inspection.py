"""What the namespace says about its dtypes and its device."""

from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from lazyhlo.frontend.array_api.promotion import CATEGORY, PYTHON_SCALARS, DType, Kind, dtype_of, promote
from lazyhlo.runtime.errors import LazyValueError, OperandError

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
# The standard sees one device. `configure(target=...)` decides what stands behind it.
DEVICE = "lazyhlo"
MAX_DIMENSIONS = 64

_STANDARD_DTYPES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float32", "float64", "complex64", "complex128"),
)
_KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "iufc",
}


class FloatInfo(NamedTuple):
    """What `finfo` returns. It holds Python floats, since a NumPy scalar could widen the tensor that it meets."""

    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType

    @property
    def tiny(self) -> float:
        return self.smallest_normal


class IntegerInfo(NamedTuple):
    bits: int
    max: int
    min: int
    dtype: DType


def finfo(type: Any, /) -> FloatInfo:
    info = ml_dtypes.finfo(_of_category(type, "fc", "finfo needs a floating-point dtype"))
    limits = (float(limit) for limit in (info.eps, info.max, info.min, info.smallest_normal))
    return FloatInfo(info.bits, *limits, np.dtype(info.dtype))  # type: ignore[call-arg,arg-type]


def iinfo(type: Any, /) -> IntegerInfo:
    dtype = _of_category(type, "iu", "iinfo needs an integer dtype")
    info = ml_dtypes.iinfo(dtype)
    return IntegerInfo(info.bits, int(info.max), int(info.min), dtype)


def isdtype(dtype: Any, kind: Any) -> bool:
    if isinstance(kind, tuple):
        return any([isdtype(dtype, one) for one in kind])
    if not isinstance(kind, str):
        return dtype_of(dtype) == dtype_of(kind)
    if kind not in _KINDS:
        raise LazyValueError(f"{kind!r} is not a kind of dtype; the kinds are {', '.join(map(repr, _KINDS))}")
    return CATEGORY[dtype_of(dtype)] in _KINDS[kind]


def result_type(*arrays_and_dtypes: Any) -> DType:
    if not arrays_and_dtypes:
        raise LazyValueError("result_type needs at least one array or dtype")
    kinds: list[Kind] = [type(one) if type(one) in PYTHON_SCALARS else _dtype(one) for one in arrays_and_dtypes]
    return promote(*kinds)


def can_cast(from_: Any, to: Any, /) -> bool:
    return promote(_dtype(from_), dtype_of(to)) == dtype_of(to) or _dtype(from_) == dtype_of(to)


def check_device(device: Any) -> None:
    if device is not None and not (isinstance(device, str) and device == DEVICE):
        raise LazyValueError(
            f"lazy tensors have one device, {DEVICE!r}, not {device!r}; configure(target=...) picks the hardware"
        )


class Info:
    """What `__array_namespace_info__()` returns."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": MAX_DIMENSIONS}

    def default_device(self) -> str:
        return DEVICE

    def devices(self) -> tuple[str, ...]:
        return (DEVICE,)

    def default_dtypes(self, *, device: Any = None) -> dict[str, DType]:
        check_device(device)
        defaults = {"real floating": float, "complex floating": complex, "integral": np.int64, "indexing": np.int64}
        return {kind: np.dtype(default) for kind, default in defaults.items()}

    def dtypes(self, *, device: Any = None, kind: str | tuple[str, ...] | None = None) -> dict[str, DType]:
        check_device(device)
        return {name: np.dtype(name) for name in _STANDARD_DTYPES if kind is None or isdtype(name, kind)}


def _dtype(array_or_dtype: Any) -> DType:
    return dtype_of(
        array_or_dtype if isinstance(array_or_dtype, type) else getattr(array_or_dtype, "dtype", array_or_dtype)
    )


def _of_category(array_or_dtype: Any, categories: str, need: str) -> DType:
    dtype = _dtype(array_or_dtype)
    if CATEGORY[dtype] not in categories:
        raise OperandError(f"{need}, not {dtype}")
    return dtype
