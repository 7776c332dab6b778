"""The methods and properties that NumPy's arrays have."""

import functools
from collections.abc import Callable
from typing import Any

from lazyhlo.frontend.array_api import (
    creation,
    elementwise,
    indexing,
    manipulation,
    products,
    reductions,
    searching,
    view_functions,
)
from lazyhlo.frontend.array_api.bare_tensor import LazyTensor
from lazyhlo.runtime.errors import LazyTypeError

# `np.sum(x)` and its like call the method of that name, and pass these defaults along.
_NUMPY_DEFAULTS = {"out": None, "dtype": None, "order": "C", "mode": "raise"}


def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def method(self: LazyTensor, *args: Any, **kwargs: Any) -> Any:
        if kwargs and not kwargs.keys().isdisjoint(_NUMPY_DEFAULTS):
            kwargs = {name: value for name, value in kwargs.items() if not _is_default(name, value)}
            if "out" in kwargs or "order" in kwargs:
                raise LazyTypeError(f"{function.__name__} on a lazy tensor takes neither out nor order")
        return function(self, *args, **kwargs)

    return method


def _is_default(name: str, value: Any) -> bool:
    return name in _NUMPY_DEFAULTS and isinstance(value, str | None) and value == _NUMPY_DEFAULTS[name]


def reshape(x: LazyTensor, *shape: Any, copy: bool | None = None) -> Any:
    return view_functions.reshape(x, shape[0] if len(shape) == 1 else shape, copy=copy)


def transpose(x: LazyTensor, *axes: Any) -> Any:
    return view_functions.permute_dims(x, axes[0] if len(axes) == 1 and type(axes[0]) is not int else axes or None)


def astype(x: LazyTensor, dtype: Any, *, copy: bool = True) -> LazyTensor:
    return creation.astype(x, dtype, copy=copy)


_METHODS = {
    **{name: getattr(reductions, name) for name in ("all", "any", "max", "mean", "min", "prod", "std", "sum", "var")},
    **{name: getattr(searching, name) for name in ("argmax", "argmin", "argsort", "nonzero")},
    **{name: getattr(view_functions, name) for name in ("flatten", "ravel", "squeeze", "swapaxes")},
    **{name: getattr(elementwise, name) for name in ("clip", "conj", "round")},
    "cumprod": reductions.cumprod,
    "cumsum": reductions.cumsum,
    "dot": products.dot,
    "repeat": manipulation.repeat,
    "reshape": reshape,
    "take": indexing.take,
    "transpose": transpose,
}
MEMBERS: dict[str, Any] = {
    "astype": astype,
    **{name: _method(function) for name, function in _METHODS.items()},
    "T": property(view_functions.permute_dims),
    "mT": property(view_functions.matrix_transpose),
    "real": property(view_functions.real, view_functions.set_real),
    "imag": property(view_functions.imag, view_functions.set_imag),
}
