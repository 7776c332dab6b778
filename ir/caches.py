"""Caches in memory. Each is bounded, and `clear_caches` empties them all."""

import functools
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar, cast
from weakref import WeakSet

_Value = TypeVar("_Value")
_Function = TypeVar("_Function", bound=Callable[..., Any])

_ALL: WeakSet[Any] = WeakSet()


def clear_caches() -> None:
    """Forget every trace and executable that is kept in memory. Tensors keep their values, and pending ops stay."""
    for cache in list(_ALL):
        cache.cache_clear()


def memoised(limit: int) -> Callable[[_Function], _Function]:
    """Have a function remember its results for the `limit` arguments that were used most recently."""

    def decorate(function: _Function) -> _Function:
        _ALL.add(cached := functools.lru_cache(limit)(function))
        return cast(_Function, cached)

    return decorate


class Cache(Generic[_Value]):
    """A table that forgets what was used least recently, for values that take more than their key to make."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.entries: dict[Any, _Value] = {}
        """A hot path may look a key up here to save a call, which then does not count as a use."""
        self._order: OrderedDict[Hashable, None] = OrderedDict()
        self._last: tuple[Hashable, _Value | None] = (self, None)
        _ALL.add(self)

    def get(self, key: Hashable) -> _Value | None:
        # A loop asks for one key again and again, and comparing a long key is cheaper than hashing it.
        last_key, value = self._last
        if key == last_key:
            return value
        try:
            self._order.move_to_end(key)
            value = self.entries[key]
        except KeyError:
            return None
        self._last = (key, value)
        return value

    def put(self, key: Hashable, value: _Value) -> _Value:
        self._order[key], self.entries[key] = None, value
        self._last = (key, value)
        while len(self._order) > self.limit:
            self.entries.pop(self._order.popitem(last=False)[0], None)
        return value

    def cache_clear(self) -> None:
        self.entries.clear()
        self._order.clear()
        self._last = (self, None)
