"""The lazy tensor's class with the ways to read one, before `tensor.py` adds its operators and methods."""

import importlib
from collections.abc import Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from lazyhlo.frontend.array_api.inspection import API_VERSIONS, DEVICE, check_device
from lazyhlo.frontend.array_api.promotion import CATEGORY
from lazyhlo.frontend.complaints import translating
from lazyhlo.frontend.handles import Handle
from lazyhlo.runtime.errors import LazyTypeError, LazyValueError


class LazyTensor(Handle):
    """An array whose ops are recorded, and run when a value is read or the step ends. Make one with `asarray`."""

    __slots__ = ("_place",)
    _place: Any
    """Set only in a view, and in a tensor that has had one."""
    __hash__: ClassVar[None] = None  # type: ignore[assignment]

    if TYPE_CHECKING:  # `tensor.py` installs these, since they are made of functions that need the class.

        def _operator(self, other: Any) -> Any: ...
        def _unary_operator(self) -> Any: ...

        __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = __matmul__ = _operator
        __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __rpow__ = __rmatmul__ = _operator
        __and__ = __or__ = __xor__ = __lshift__ = __rshift__ = __getitem__ = _operator
        __rand__ = __ror__ = __rxor__ = __rlshift__ = __rrshift__ = _operator
        __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = _operator
        __neg__ = __pos__ = __abs__ = __invert__ = _unary_operator

        def __setitem__(self, key: Any, value: Any) -> None: ...
        def __getattr__(self, name: str) -> Any: ...

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        if api_version is not None and api_version not in API_VERSIONS:
            raise LazyValueError(f"the array API's versions are {', '.join(API_VERSIONS)}, not {api_version!r}")
        return importlib.import_module("lazyhlo.numpy")

    @property
    def device(self) -> str:
        return DEVICE

    def to_device(self, device: Any, /, *, stream: Any = None) -> Self:
        check_device(device)
        if stream is not None:
            raise LazyValueError("lazy tensors have no streams")
        return self

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    def copy(self) -> Self:
        """A copy, which costs nothing: the two share a value until one of them is updated."""
        return self.__copy__()

    def __len__(self) -> int:
        if not self.ndim:
            raise LazyTypeError("a tensor of rank 0 has no length and cannot be iterated over")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))

    def tolist(self) -> Any:
        return np.asarray(self).tolist()

    def item(self) -> Any:
        if self.size != 1:
            raise LazyValueError(f"only a tensor of one element has a single value, not one of shape {self.shape}")
        return self._read().item()

    def __bool__(self) -> bool:
        if self.size != 1:
            raise LazyValueError(f"a tensor of shape {self.shape} is neither true nor false; use any() or all()")
        return bool(self.item())

    def __int__(self) -> int:
        value = self._number("int", "biuf")
        with translating("int"):
            return int(value)

    def __float__(self) -> float:
        return float(self._number("float", "biuf"))

    def __complex__(self) -> complex:
        return complex(self._number("complex", "biufc"))

    def __round__(self, digits: int | None = None) -> Any:
        return round(self._number("number", "biuf"), digits)

    def __index__(self) -> int:
        return int(self._number("index", "" if self.ndim else "iu"))

    def _number(self, wanted: str, categories: str) -> Any:
        if self.size != 1 or CATEGORY[self.dtype] not in categories:
            raise LazyTypeError(f"a {self.dtype} tensor of shape {self.shape} does not convert to a Python {wanted}")
        return self._read().item()

    def __repr__(self) -> str:
        prefix = "LazyTensor("
        shape = "" if self.size else f", shape={self.shape}"
        space = "" if self.memory_kind == "device" else f", memory_kind={self.memory_kind!r}"
        values = np.array2string(np.asarray(self), separator=", ", prefix=prefix)
        return f"{prefix}{values}{shape}, dtype={self.dtype}{space})"

    def __str__(self) -> str:
        return str(np.asarray(self))

    def __format__(self, spec: str) -> str:
        return format(self._number("number", "biufc"), spec) if spec else str(self)

    def __dlpack__(
        self, /, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        """Export the data. On CPU it is copied unless that is forbidden, so no write can reach pending ops."""
        on_cpu = tuple(dl_device or self.__dlpack_device__()) == _DLPACK_CPU
        copied = on_cpu and copy is not False and self.dtype.isbuiltin == 1
        source = self._read() if copied else self._share()
        with translating("__dlpack__"):
            return source.__dlpack__(stream=stream, max_version=max_version, dl_device=dl_device, copy=copy)

    def __dlpack_device__(self) -> tuple[Any, int]:
        if next(iter(self.sharding.device_set)).platform == "cpu":
            return _DLPACK_CPU
        with translating("__dlpack_device__"):
            return tuple(self._share().__dlpack_device__())


_DLPACK_CPU = (1, 0)
