"""A tensor's Python operators."""

from typing import Any

import jax
import numpy as np

from lazyhlo.frontend.array_api import indexing, views
from lazyhlo.frontend.array_api.bare_tensor import LazyTensor
from lazyhlo.frontend.array_api.operands import as_tensor
from lazyhlo.frontend.array_api.ufuncs import Method, binary_method, unary_method
from lazyhlo.frontend.watch import TRACING

_UNARY = {"abs": "abs", "invert": "bitwise_invert", "neg": "negative", "pos": "positive"}
_COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}
_ARITHMETIC = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pow": "pow",
    "matmul": "matmul",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "lshift": "bitwise_left_shift",
    "rshift": "bitwise_right_shift",
}
_ARRAY_LIKE = (np.ndarray, np.generic, jax.Array, list, tuple, range, int, float, complex)


def _operator(stem: str, function: str, reflected: bool = False, in_place: bool = False) -> Method:
    def otherwise(self: LazyTensor, other: Any) -> Any:
        if isinstance(other, jax.core.Tracer):  # A function that JAX is tracing has closed over this tensor.
            if in_place and TRACING.watch is not None:
                TRACING.watch.check_write(self)
            return getattr(self.__jax_array__(), f"__{'r' * reflected}{stem}__")(other)
        return method(self, as_tensor(other)) if isinstance(other, _ARRAY_LIKE) else NotImplemented

    method = binary_method(function, otherwise, reflected, in_place)
    return method


def _getitem(self: LazyTensor, key: Any) -> Any:
    for entry in key if type(key) is tuple else (key,):
        if type(entry) not in (int, slice) and isinstance(entry, jax.core.Tracer):
            return self.__jax_array__()[key]
    return indexing.getitem(self, key)


MEMBERS: dict[str, Any] = {
    **{f"__{stem}__": unary_method(function) for stem, function in _UNARY.items()},
    **{f"__{stem}__": _operator(stem, function) for stem, function in (_ARITHMETIC | _COMPARISONS).items()},
    **{f"__r{stem}__": _operator(stem, function, reflected=True) for stem, function in _ARITHMETIC.items()},
    **{f"__i{stem}__": _operator(stem, function, in_place=True) for stem, function in _ARITHMETIC.items()},
    "__divmod__": lambda self, other: (self // other, self % other),
    "__rdivmod__": lambda self, other: (other // self, other % self),
    "__getitem__": _getitem,
    "__setitem__": indexing.setitem,
    "_update": views.update,
}
