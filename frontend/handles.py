"""The part of a lazy tensor that knows about the recorder."""

from collections.abc import Iterable
from typing import Any, Self

import jax
import numpy as np

from lazyhlo.frontend import jax_adapter
from lazyhlo.frontend.tracing import needs_x64
from lazyhlo.frontend.watch import TRACING, NeedsX64
from lazyhlo.ir import dtypes
from lazyhlo.ir.errors import Error, excerpt
from lazyhlo.ir.types import Tensor
from lazyhlo.runtime.lazy import relocation, steps
from lazyhlo.runtime.lazy.inputs import borrow, upload
from lazyhlo.runtime.lazy.nodes import Node


class Handle:
    """Holds one node. An update in place puts another node in its stead, so copies never see it."""

    __slots__ = ("__weakref__", "_node")
    _node: Node
    # `jax.random` asks the bits of a key for this and for `aval`.
    _committed = True

    def __init_subclass__(cls) -> None:
        jax_adapter.accept_as_array(cls, _abstract_value, _as_jax_array)

    @classmethod
    def _of(cls, node: Node) -> Self:
        handle = object.__new__(cls)
        handle._node = node
        return handle

    @classmethod
    def _from(cls, data: Any) -> Self:
        """A new tensor with the values that `data` has now."""
        handle = cls._of(as_node(data))
        if TRACING.watch is not None:
            TRACING.watch.made[id(handle)] = handle
        return handle

    def _read(self) -> np.ndarray[Any, Any]:
        return steps.read(as_node(self))

    def _share(self) -> Any:
        return steps.share(as_node(self))

    @property
    def shape(self) -> tuple[int, ...]:
        return self._node.type.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return dtypes.NUMPY[self._node.type.dtype]

    @property
    def ndim(self) -> int:
        return self._node.type.rank

    @property
    def size(self) -> int:
        return self._node.type.size

    @property
    def aval(self) -> Any:
        return _abstract_value(self)

    @property
    def memory_kind(self) -> str:
        """The memory space that the tensor lives in, or will be created in."""
        return self._node.origin.space

    @property
    def sharding(self) -> Any:
        """How the tensor is laid out over devices. It is computed first if the partitioner has yet to decide."""
        return relocation.sharding_of(self._node)

    def block_until_ready(self) -> Self:
        """Compute the tensor if it is pending, and wait for the device."""
        steps.wait([as_node(self)])
        return self

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        array = np.asarray(self._share()) if copy is False else self._read()
        return array if dtype is None else np.asarray(array, dtype, copy=False if copy is False else None)

    def __jax_array__(self) -> Any:
        return self._share() if TRACING.watch is None else jax_adapter.constant_in(TRACING.watch.trace, self)

    def __copy__(self) -> Self:
        return self._from(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self._from(self)

    def __getstate__(self) -> tuple[np.ndarray[Any, Any]]:
        return (self._read(),)

    def __setstate__(self, state: tuple[np.ndarray[Any, Any]]) -> None:
        self._node = upload(state[0])


def require_width(types: Iterable[Tensor]) -> None:
    watch = TRACING.watch
    if watch is not None and not watch.narrows and not jax.config.jax_enable_x64 and needs_x64(types):
        raise NeedsX64


def _abstract_value(handle: Handle) -> Any:
    if (watch := TRACING.watch) is None:
        return jax_adapter.abstract_value(handle.shape, handle.dtype)
    require_width([handle._node.type])
    watch.taken[id(handle)] = handle
    return jax_adapter.abstract_value(handle.shape, jax.dtypes.canonicalize_dtype(handle.dtype))


def _as_jax_array(handle: Handle) -> Any:
    if TRACING.embedded is not None:
        TRACING.embedded.append(handle)
    return handle._share()


def as_node(data: Any) -> Node:
    """A lazy tensor's node, a JAX array as it is, or a copy of anything that NumPy can read."""
    if isinstance(data, Handle):
        if TRACING.watch is not None:
            TRACING.watch.note_sources(data._node)
        return data._node
    if type(data) is np.ndarray:
        return upload(data)
    if isinstance(data, jax.core.Tracer):
        raise Error("a value that JAX is tracing cannot become a lazy tensor; use jax.numpy on it")
    if isinstance(data, jax.Array):
        if jax.dtypes.issubdtype(data.dtype, jax.dtypes.prng_key):
            raise Error("a typed PRNG key is no tensor; pass it to a lazyhlo.jit function, or use jax.random.key_data")
        return borrow(data)
    if isinstance(data, np.ma.MaskedArray):
        raise Error("a masked array would lose its mask; fill it first")
    try:
        array = np.asarray(data)
    except (TypeError, ValueError, RuntimeError, OverflowError) as error:
        raise Error(f"cannot make a tensor from this {type(data).__name__}: {excerpt(str(error), 200)}") from None
    if array.dtype.kind in "OSU":
        raise Error(f"cannot make a tensor from {excerpt(repr(data))}: it does not hold numbers of one dtype")
    return upload(array)
