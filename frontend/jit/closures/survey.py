"""Decides which of the state that a function reaches its trace depends on."""

import operator
import pickle
import random
import weakref
from collections.abc import Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any

import jax
import numpy as np

from lazyhlo.frontend import jax_adapter
from lazyhlo.frontend.handles import Handle
from lazyhlo.frontend.jit.closures.guards import MAX_COMPARED_BYTES, Condition, Guards, contents_of
from lazyhlo.frontend.jit.closures.mentions import Mentions
from lazyhlo.frontend.jit.closures.walk import CONTAINERS, FUNCTIONS, GENERATORS, PLAIN, Item, Walker, is_bulk

# Bounds the search for the trace's tensors among the attributes that no code of the user's names.
_MAX_UNNAMED = 50_000


class Survey:
    """Make one before a trace, and call `guards` after it."""

    def __init__(self, roots: Sequence[Any], own_module: str) -> None:
        self._mentions = Mentions(own_module)
        self._walker = Walker(roots, self._mentions)
        # The items are kept, so that no new object can take the `id` of an old one.
        self._before = {item.path: (_state(item.value), item) for item in self._walker.walk()}
        for _, item in self._before.values():
            if isinstance(item.value, np.ndarray) and not self._mentions.only_measures(item.key):
                jax_adapter.refresh_narrowed_copy(item.value)
        self.changed: list[str] = []
        """The names of what the function both reads and changes, so that no two calls are alike."""
        self.leaked: list[str] = []
        """The names of arrays that it has replaced with traced values."""
        self.has_drawn = False
        """Whether it has advanced a generator of NumPy's or Python's."""

    def guards(self, operands: Sequence[Handle], sources: Sequence[Handle]) -> Guards:
        """The tests that tell whether the trace still holds.

        The trace takes `operands` anew at each call, and holds only while no name of `sources` is bound anew.
        """
        used, fixed = set(map(id, (*operands, *sources))), set(map(id, sources))
        items = self._walker.walk(_MAX_UNNAMED if used else 0)
        holders = _holders(items, used)
        guards, ignored, firsts = Guards(), set[Item | None](), dict[int, Item]()
        for item in items:
            is_read = item.is_named and item.parent not in ignored and not self._is_changed(item)
            if not is_read:
                ignored.add(item)
            if not (is_read or item in holders) or isinstance(item.value, ModuleType):
                continue
            if not item.parent and item not in holders and not isinstance(item.value, (np.ndarray, *CONTAINERS)):
                continue
            first = item if isinstance(item.value, PLAIN) else firsts.setdefault(id(item.value), item)
            if id(item.value) in fixed:
                guards.require(item, (_is_referent, weakref.ref(item.value)))
            elif first is item or callable(item.value):
                guards.require(item, self._condition(item, is_read, item in holders, guards))
            else:
                guards.require(item, (isinstance, object))
            if first is not item:
                guards.require_same(item, first)
        guards.supply([firsts.get(id(handle)) or Item(handle) for handle in operands])
        return guards

    def _is_changed(self, item: Item) -> bool:
        """Whether the trace itself changed it. That is harmless in a log or a counter, which it does not read."""
        if isinstance(item.value, Iterator) and self._mentions.count("next"):
            self.changed.append(item.name)
        (kind, old), _ = self._before.get(item.path, (("none", None), None))
        new_kind, new = _state(item.value)
        if kind == "none" or (kind, old) == (new_kind, new):
            return False
        if kind == new_kind == "generator":
            self.has_drawn = True
        elif new_kind == "tracer":
            self.leaked += [item.name] * (kind == "array")
        elif kind == new_kind == "length":
            self.changed += [item.name] * (new < old)
        elif kind == "array" or self._mentions.count(item.name) > 1:
            self.changed.append(item.name)
        return True

    def _condition(self, item: Item, is_read: bool, is_holder: bool, guards: Guards) -> Condition:
        value, is_measured = item.value, self._mentions.only_measures(item.key)
        if isinstance(value, Handle):
            return _has_type, value._node.type
        if isinstance(value, PLAIN):
            return _is_equal, value
        if not is_read or isinstance(value, jax.core.Tracer):
            return _is_a, type(value)
        if isinstance(value, np.ndarray | jax.Array) and is_measured:
            return _has_shape, (value.shape, value.dtype)
        if isinstance(value, np.ndarray):
            return guards.unchanged(value)
        if isinstance(value, CONTAINERS):
            if is_bulk(value) and not is_measured:
                return operator.eq, type(value)(value)  # type: ignore[call-arg]
            if isinstance(value, Mapping):
                return (_is_a, type(value)) if self._mentions.names_its_keys(item.key) else (_has_keys, list(value))
            return _has_length, len(value)
        # An object that holds the trace's tensors may be replaced at each step, as a model's state is.
        return (_is_a, type(value)) if is_holder and not isinstance(value, FUNCTIONS) else (operator.is_, value)


def _holders(items: Sequence[Item], tensors: set[int]) -> set[Item]:
    """The items on any way to the tensors that have these ids."""
    holding: set[int] = set()
    found = tensors
    while found:
        holding |= found
        found = {id(item.parent.value) for item in items if item.parent and id(item.value) in found} - holding
    return {item for item in items if id(item.value) in holding}


def _state(value: Any) -> tuple[str, Any]:
    """A kind, and something that is unequal after a change."""
    if value is None:
        return "none", None
    if isinstance(value, PLAIN):
        return "plain", value if value == value else "nan"
    if isinstance(value, jax.core.Tracer):
        return "tracer", id(value)
    if isinstance(value, np.ndarray) and value.nbytes <= MAX_COMPARED_BYTES:
        return "array", hash(contents_of(value))
    if isinstance(value, Handle | np.ndarray | jax.Array):
        return "array", id(value)
    if isinstance(value, GENERATORS):
        return "generator", object() if isinstance(value, random.SystemRandom) else pickle.dumps(value)
    return ("length", len(value)) if isinstance(value, CONTAINERS) else ("object", id(value))


def _is_referent(value: Any, reference: weakref.ref[Handle]) -> bool:
    return value is reference() and value is not None


def _has_type(value: Any, type_: Any) -> bool:
    return isinstance(value, Handle) and value._node.type == type_


def _is_equal(value: Any, expected: Any) -> bool:
    """Whether two plain values trace alike. 1 and 1.0 do not, nor do 0.0 and -0.0."""
    return value is expected or (type(value) is type(expected) and value == expected and repr(value) == repr(expected))


def _is_a(value: Any, kind: type) -> bool:
    return type(value) is kind


def _has_shape(value: Any, expected: tuple[Any, Any]) -> bool:
    return (value.shape, value.dtype) == expected


def _has_keys(value: Any, keys: list[Any]) -> bool:
    return list(value) == keys


def _has_length(value: Any, length: int) -> bool:
    return len(value) == length
