"""A table that forgets what was used least recently."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

_Value = TypeVar("_Value")


class Recent(Generic[_Value]):
    """Unlike `functools.lru_cache`, it can be resized, and a miss needs more than the key."""

    def __init__(self) -> None:
        self._items: OrderedDict[Hashable, _Value] = OrderedDict()
        self._last: tuple[Hashable, _Value | None] = ((), None)

    def get(self, key: Hashable) -> _Value | None:
        # A loop asks for one key again and again, and comparing a long key is cheaper than hashing it.
        last_key, value = self._last
        if key == last_key:
            return value
        try:
            self._items.move_to_end(key)
            value = self._items[key]
        except KeyError:
            return None
        self._last = (key, value)
        return value

    def put(self, key: Hashable, value: _Value, limit: int) -> _Value:
        self._items[key] = value
        self._last = (key, value)
        while len(self._items) > limit:
            self._items.popitem(last=False)
        return value
