"""Views: tensors that show the same elements, so that a write to one changes the others, as in NumPy.

A view is an ordinary tensor with a node of its own, and a `Place` that says how it was made. A write records the new
value of each live relative that it touches. Relatives know each other only weakly, so a view never keeps its base
alive, and a program that writes to neither has the graph that it would have with copies.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple
from weakref import ref

import jax.numpy as jnp
import numpy as np
from jax import lax

from lazyhlo.frontend.array_api.bare_tensor import LazyTensor
from lazyhlo.frontend.array_api.corrections import Array
from lazyhlo.frontend.array_api.recording import record_call
from lazyhlo.frontend.watch import TRACING
from lazyhlo.ir import dtypes
from lazyhlo.ir.caches import memoised
from lazyhlo.ir.types import Tensor
from lazyhlo.runtime.errors import LazyValueError
from lazyhlo.runtime.lazy.nodes import Node
from lazyhlo.runtime.lazy.relocation import moved

# A chain of views this long may be going round in circles, as `x = x.T` in a loop does.
_LONG_CHAIN = 8
# The exact test for a shared element is exponential at worst. Past this effort NumPy answers that there may be one.
_OVERLAP_EFFORT: Any = 1000


class Way(NamedTuple):
    """A way to make a view. Each function also takes the arguments that the view was made with."""

    take: Callable[..., LazyTensor]
    """From the parent's value to the view's."""
    put: Callable[..., LazyTensor] | None
    """From the parent's value and the view's new one to the parent's new one. None makes the view read-only."""
    locate: Callable[..., Any]
    """From the parent's addresses to the view's."""
    is_exact: bool = True
    """False if `locate` gives the right strides but cannot know the offset."""


class _Addresses(np.ndarray[Any, Any]):
    """A NumPy array with a view's strides and offset and no memory behind it. Its elements must never be read."""

    def __repr__(self) -> str:
        return f"<addresses of shape {self.shape} and strides {self.strides}>"

    __str__ = __repr__


class Place:
    """Where a tensor's elements lie among those of its relatives."""

    __slots__ = ("_addresses", "arguments", "depth", "family", "is_exact", "is_writable", "parent", "type", "way")
    way: Way
    arguments: tuple[Any, ...]

    def __init__(self, type_: Tensor, parent: Place | None) -> None:
        self.type, self.parent = type_, parent
        self._addresses: Any = None
        self.family: dict[int, ref[LazyTensor]] = parent.family if parent else {}
        self.depth: int = parent.depth + 1 if parent else 0
        self.is_exact = self.is_writable = True

    @property
    def addresses(self) -> Any:
        if self._addresses is None:
            if self.parent is None:
                self._addresses = _row_major(self.type)
            else:
                self._addresses = self.way.locate(self.parent.addresses, *self.arguments).view(_Addresses)
        return self._addresses

    def lineage(self) -> list[Place]:
        """Its ancestors from the first on, and itself. Each stands at the index of its depth."""
        places = [self]
        while parent := places[-1].parent:
            places.append(parent)
        return places[::-1]

    def may_overlap(self, other: Place) -> bool:
        if not (self.is_exact and other.is_exact and self.parent and other.parent):
            return True
        return bool(np.may_share_memory(self.addresses, other.addresses, _OVERLAP_EFFORT))

    def admit(self, tensor: LazyTensor) -> None:
        tensor._place = self
        self.family[id(tensor)] = ref(tensor, partial(self.family.pop, id(tensor)))


@memoised(4096)
def _row_major(type_: Tensor) -> Any:
    element = np.empty(1, np.complex64 if type_.dtype in dtypes.COMPLEX else np.uint8)
    flat = np.lib.stride_tricks.as_strided(element, (type_.size,), element.strides)
    return flat.reshape(type_.shape).view(_Addresses)


def place_of(tensor: Any) -> Place | None:
    """The place of a tensor that is a view or has had one, and otherwise None."""
    # A family refers to its members weakly, and asking for an unset slot costs ten times as much as this.
    return getattr(tensor, "_place", None) if type(tensor) is LazyTensor and tensor.__weakref__ is not None else None


def view(x: Any, way: Way, *arguments: Any) -> LazyTensor:
    return linked(way.take(x, *arguments), x, way, arguments)


def linked(result: LazyTensor, x: Any, way: Way, arguments: tuple[Any, ...]) -> LazyTensor:
    """Makes `result`, which `way` has taken from `x`, a view of it. Data from the host is copied and has no views."""
    if type(x) is not LazyTensor:
        return result
    if (parent := place_of(x)) is None:
        parent = Place(x._node.type, None)
        parent.admit(x)
    place = Place(result._node.type, parent)
    place.way, place.arguments = way, arguments
    place.is_exact, place.is_writable = parent.is_exact and way.is_exact, parent.is_writable and way.put is not None
    if place.depth >= _LONG_CHAIN and (place.is_writable or place.is_exact):
        place = next(earlier for earlier in place.lineage() if earlier is place or _coincide(earlier, place))
    place.admit(result)
    return result


def _coincide(earlier: Place, place: Place) -> bool:
    """Whether `place` shows just what its ancestor `earlier` does."""
    if (earlier.type, earlier.is_writable) != (place.type, place.is_writable):
        return False
    return bool(earlier.addresses.__array_interface__ == place.addresses.__array_interface__)


def check_writable(tensor: LazyTensor) -> None:
    if (place := place_of(tensor)) and not place.is_writable:
        raise LazyValueError("this tensor is a read-only view, such as broadcast_to and diagonal give; copy() it first")


def update(tensor: LazyTensor, node: Node) -> None:
    """Gives `tensor` the value of `node`, and changes its relatives to match. Each stays in its memory space."""
    check_writable(tensor)
    changes = [(tensor, node)]
    if (place := place_of(tensor)) and len(place.family) > 1:
        relatives = [other for member in list(place.family.values()) if (other := member()) is not None]
        if touched := [other for other in relatives if other is not tensor and place.may_overlap(other._place)]:
            changes += zip(touched, _after_write(place, LazyTensor._of(node), touched), strict=True)
    if TRACING.watch is not None:
        for target, _ in changes:
            TRACING.watch.check_write(target)
            TRACING.watch.check_untaken(target)
    changes = [(target, moved(value, target.memory_kind)) for target, value in changes]
    for target, value in changes:
        target._node = value


def _after_write(place: Place, value: LazyTensor, others: Sequence[LazyTensor]) -> list[Node]:
    """The values of `others` once `place` holds `value`. The write goes up to their common ancestor, and down again."""
    own, *lineages = [each.lineage() for each in (place, *(other._place for other in others))]
    top = [first for first, *rest in zip(own, *lineages, strict=False) if all(one is first for one in rest)][-1]
    up, downs = own[top.depth + 1 :], [lineage[top.depth + 1 :] for lineage in lineages]
    holder = value if top is place else next((other for other in others if other._place is top), None)
    if holder is not None:
        whole = _put(holder, up, value)
        return [_take(whole, down)._node for down in downs]
    # The ancestor is gone, so zeros stand in for it, and a second such tensor marks what was written.
    blank = record_call(_filled, [], top.type, 0)
    whole, marks = _put(blank, up, value), _put(blank, up, record_call(_filled, [], place.type, 1))
    pairs = zip(others, downs, strict=True)
    return [record_call(_merged, [_take(marks, down), _take(whole, down), other])._node for other, down in pairs]


def _take(whole: LazyTensor, chain: Sequence[Place]) -> LazyTensor:
    for place in chain:
        whole = place.way.take(whole, *place.arguments)
    return whole


def _put(whole: LazyTensor, chain: Sequence[Place], part: LazyTensor) -> LazyTensor:
    parents = [whole]
    for place in chain[:-1]:
        parents.append(place.way.take(parents[-1], *place.arguments))
    for place, parent in zip(reversed(chain), reversed(parents), strict=False):
        assert place.way.put is not None
        part = place.way.put(parent, part, *place.arguments)
    return part


def _filled(type_: Tensor, number: int) -> Array:
    fill = complex(number, number) if type_.dtype in dtypes.COMPLEX else number
    return jnp.full(type_.shape, fill, dtypes.NUMPY[type_.dtype])


def _merged(marks: Array, new: Array, old: Array) -> Array:
    if jnp.iscomplexobj(old):  # A write through `real` or `imag` touches half of an element.
        return lax.complex(_merged(marks.real, new.real, old.real), _merged(marks.imag, new.imag, old.imag))
    return lax.select(marks.astype(bool), new, old)
