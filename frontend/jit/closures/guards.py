"""The conditions under which a trace still holds, checked at each call."""

import contextlib
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from lazyhlo.frontend.handles import Handle
from lazyhlo.frontend.jit.closures.walk import Item

Condition = tuple[Callable[[Any, Any], Any], Any]
"""A test, and its second argument. The first is the value that a call finds."""
# Comparing this much takes about a millisecond. A larger NumPy array is made read-only instead.
MAX_COMPARED_BYTES = 16 * 2**20


class Guards:
    """Follows each way from the function to its state again. It keeps no tensor alive that has a name."""

    def __init__(self) -> None:
        self._values: list[Any] = []
        """The roots. A call fills in the rest of a copy."""
        self._slots: dict[Hashable, int] = {}
        self._links: list[tuple[int, int, Any, Any, Callable[[Any, Any], Any], Any]] = []
        self._aliases: list[tuple[int, int]] = []
        self._operands: list[int] = []

    def require(self, item: Item, condition: Condition) -> None:
        """Have each call test `item`. Its parent must have been required before, unless that is a root."""
        parent, get, key = (item.parent, item.get, item.key) if item.parent else (item, _itself, None)
        self._links.append((self._slot(item), self._slot(parent), get, key, condition[0], condition[1]))

    def require_same(self, item: Item, other: Item) -> None:
        """Have each call test that two items are still one object, since the function may have used either."""
        self._aliases.append((self._slot(item), self._slot(other)))

    def supply(self, operands: Sequence[Item]) -> None:
        self._operands = list(map(self._slot, operands))

    def operands(self) -> list[Handle] | None:
        """The tensors that the function's names stand for now, or None if the trace no longer holds."""
        values = self._values[:]
        try:
            for slot, parent, get, key, holds, expected in self._links:
                value = values[slot] = get(values[parent], key)
                if not holds(value, expected):
                    return None
        except (LookupError, AttributeError, TypeError, ValueError):  # The name is gone, or stands for another kind.
            return None
        for one, other in self._aliases:
            if values[one] is not values[other]:
                return None
        return [values[slot] for slot in self._operands]

    def unchanged(self, array: np.ndarray[Any, Any]) -> Condition:
        """The condition that `array` keeps its contents. A large one is read-only for as long as these guards live."""
        if array.nbytes <= MAX_COMPARED_BYTES:
            return _has_contents, contents_of(array)
        owners = [each for each in (array.base, array) if isinstance(each, np.ndarray)]
        locked = [each for each in owners if each.flags.writeable]
        for each in locked:
            each.flags.writeable = False
        weakref.finalize(self, _unlock, locked)
        return _is_locked, owners

    def _slot(self, item: Item) -> int:
        if item.path not in self._slots:
            self._slots[item.path] = len(self._values)
            self._values.append(None if item.parent else item.value)
        return self._slots[item.path]


def contents_of(array: np.ndarray[Any, Any]) -> tuple[Any, ...]:
    return array.shape, array.dtype, array.tobytes()


def _itself(value: Any, key: None) -> Any:
    return value


def _has_contents(value: Any, contents: tuple[Any, ...]) -> bool:
    return isinstance(value, np.ndarray) and value.shape == contents[0] and contents_of(value) == contents


def _is_locked(value: Any, owners: Sequence[np.ndarray[Any, Any]]) -> bool:
    return value is owners[-1] and not value.flags.writeable and not owners[0].flags.writeable


def _unlock(arrays: Sequence[np.ndarray[Any, Any]]) -> None:
    for array in arrays:
        with contextlib.suppress(ValueError):  # Its base is still read-only for another trace.
            array.flags.writeable = True
