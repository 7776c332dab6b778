"""What NumPy's ufuncs do with a lazy tensor. This is also how `ndarray + tensor` stays lazy."""

from typing import Any

import numpy as np

from lazyhlo.frontend.array_api import elementwise
from lazyhlo.frontend.array_api.bare_tensor import LazyTensor
from lazyhlo.runtime.errors import LazyTypeError

_LAZY = {
    getattr(np, name): function
    for name, function in vars(elementwise).items()
    if isinstance(getattr(np, name, None), np.ufunc)
}


def _array_ufunc(self: LazyTensor, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    """Records a plain call of a function that the standard has. For the rest it reads the tensors and calls NumPy."""
    if method == "__call__" and not kwargs and ufunc in _LAZY:
        return _LAZY[ufunc](*inputs)
    targets = inputs[:1] if method == "at" else kwargs.get("out", ())
    if any(isinstance(target, LazyTensor) for target in targets):
        raise LazyTypeError(f"numpy.{ufunc.__name__} cannot write into a lazy tensor; use x[...] = result")
    return getattr(ufunc, method)(*map(_read, inputs), **{name: _read(value) for name, value in kwargs.items()})


def _read(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, LazyTensor) else value


MEMBERS: dict[str, Any] = {"__array_ufunc__": _array_ufunc}
