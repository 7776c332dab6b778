"""Finds what a function can reach.

It follows the globals and cells of the user's code, the attributes and keys that this code names, and the items of
containers. Of a library's function it follows only what that wraps.
"""

from __future__ import annotations

import argparse
import contextlib
import functools
import random
from collections import deque
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from operator import getitem
from types import (
    BuiltinMethodType,
    CellType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import jax
import numpy as np

from lazyhlo.frontend.handles import Handle
from lazyhlo.frontend.jit.closures.mentions import Mentions

PLAIN = (bool, int, float, complex, str, bytes, type(None), np.generic)
SEQUENCES = (list, tuple, deque)
CONTAINERS = (*SEQUENCES, Mapping, set)
GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
FUNCTIONS = (FunctionType, MethodType, BuiltinMethodType, functools.partial, property, staticmethod, classmethod)
_NAMESPACES = (SimpleNamespace, argparse.Namespace)
_LEAVES = (*PLAIN, Handle, np.ndarray, jax.Array, jax.core.Tracer, *GENERATORS)
# Each of these is a method of its module's own generator.
_SHARED_DRAWS: dict[str, Any] = {"random": random.random, "numpy": np.random.rand, "numpy.random": np.random.rand}
# A container with more plain values than this is compared in one call.
_MAX_SEPARATE = 32


class Item:
    """A value, and the way to it: `get(parent.value, key)`. One without a parent cannot be bound anew."""

    __slots__ = ("get", "is_named", "key", "name", "parent", "path", "value")

    def __init__(
        self, value: Any, parent: Item | None = None, get: Any = None, key: Any = None, is_named: bool = True
    ) -> None:
        self.value, self.parent, self.get, self.key = value, parent, get, key
        self.path: Hashable = (parent.path, key) if parent else id(value)
        self.name: str = key if isinstance(key, str) else parent.name if parent else ""
        self.is_named: bool = is_named and (parent is None or parent.is_named)


def is_bulk(value: Any) -> bool:
    """Whether this container is compared as a whole, and not walked."""
    if type(value) not in (*SEQUENCES, dict) or len(value) <= _MAX_SEPARATE:
        return type(value) is set
    return all(issubclass(kind, PLAIN) for kind in set(map(type, value.values() if type(value) is dict else value)))


class Walker:
    def __init__(self, roots: Sequence[Any], mentions: Mentions) -> None:
        self._roots, self._mentions = roots, mentions

    def walk(self, max_unnamed: int = 0) -> list[Item]:
        """All that the roots reach, each item after its parent. Those that no code names come last."""
        while True:
            # Code that a walk finds has names that let the next one go further.
            known = len(self._mentions.codes)
            items = self._walk_once(max_unnamed)
            if len(self._mentions.codes) == known:
                return items

    def _walk_once(self, budget: int) -> list[Item]:
        items: dict[Hashable, Item] = {}
        named, unnamed, seen = deque(map(Item, self._roots)), deque[Item](), set[int]()
        while named or (unnamed and (budget := budget - 1) >= 0):
            item = (named or unnamed).popleft()
            if items.setdefault(item.path, item) is item and id(item.value) not in seen:
                seen.add(id(item.value))
                for child in self._children(item):
                    if child.is_named or not isinstance(child.value, PLAIN):
                        (named if child.is_named else unnamed).append(child)
        return list(items.values())

    def _children(self, item: Item) -> Iterable[Item]:
        value = item.value
        if isinstance(value, _LEAVES):
            return ()
        if isinstance(value, FUNCTIONS):
            return self._in_function(value, item.is_named)
        if isinstance(value, ModuleType | type):
            return self._in_namespace(value) if item.is_named else ()
        if isinstance(value, CONTAINERS):
            return () if is_bulk(value) or self._mentions.only_measures(item.key) else self._in_container(item)
        return self._in_object(item)

    def _in_function(self, function: Any, is_named: bool) -> Iterator[Item]:
        fixed = [getattr(function, name, None) for name in ("__wrapped__", "__func__", "__self__", "fget")]
        if isinstance(function, functools.partial):
            fixed += [function.func, *function.args, *function.keywords.values()]
        elif isinstance(function, FunctionType):
            fixed += [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
            space = function.__globals__
            is_users = is_named and self._mentions.is_users(space.get("__name__"))
            for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
                with contextlib.suppress(ValueError):  # The cell is empty.
                    if is_users:
                        yield Item(cell.cell_contents, Item(cell), _in_cell, name)
                    else:
                        fixed.append(cell.cell_contents)
            for name in self._mentions.add(function.__code__) if is_users else ():
                if name in space:
                    yield Item(space[name], Item(space), getitem, name)
            for name in filter(self._mentions.count, list(vars(function)) if is_users else ()):
                yield Item(vars(function)[name], Item(function), _in_vars, name)
        yield from (Item(value, is_named=is_named) for value in fixed if not isinstance(value, PLAIN))

    def _in_namespace(self, space: ModuleType | type) -> Iterator[Item]:
        if isinstance(space, ModuleType) and (draw := _SHARED_DRAWS.get(space.__name__)):
            yield from [Item(draw.__self__)] * (space is not np or self._mentions.count("random") > 0)
        for owner in space.__mro__ if isinstance(space, type) else [space]:
            if self._mentions.is_users(owner.__module__ if isinstance(owner, type) else owner.__name__):
                for name, value in list(vars(owner).items()):
                    if self._mentions.count(name) and not isinstance(value, MemberDescriptorType):
                        yield Item(value, Item(owner), _in_vars, name)

    def _in_container(self, item: Item) -> Iterator[Item]:
        value = item.value
        if isinstance(value, dict):
            is_open = not self._mentions.names_its_keys(item.key)
            for key, child in list(value.items()):
                is_named = is_open or not isinstance(key, str) or self._mentions.count(key) > 0
                yield Item(child, item, dict.__getitem__, key, is_named)
        elif isinstance(value, SEQUENCES):
            yield from (Item(child, item, getitem, index) for index, child in enumerate(list(value)))
        if type(value) not in (*SEQUENCES, dict):
            yield from self._in_object(item)

    def _in_object(self, item: Item) -> Iterator[Item]:
        value, kind = item.value, type(item.value)
        yield Item(kind, is_named=item.is_named)
        names = [*getattr(value, "__dict__", ())] if kind.__dictoffset__ else []
        for owner in kind.__mro__[:-1]:
            is_users = self._mentions.is_users(owner.__module__)
            for name, member in list(vars(owner).items()):
                # A class's own data counts too, since an assignment through the instance would hide it.
                is_data = is_users and not hasattr(member, "__get__") and not name.startswith("__")
                names += [name] * (is_data or isinstance(member, MemberDescriptorType))
        # A pytree or a mapping can be passed whole to a library, which then reads all of it.
        is_whole = isinstance(value, Mapping) or not jax.tree_util.all_leaves([value])
        is_open = is_whole and not any(map(self._mentions.count, names))
        if self._mentions.reflects and (self._mentions.is_users(kind.__module__) or isinstance(value, _NAMESPACES)):
            is_open = True
            yield Item(_attribute_count(value, None), item, _attribute_count, "__dict__")
        for name in dict.fromkeys(names):
            with contextlib.suppress(AttributeError):  # The slot is empty.
                child = object.__getattribute__(value, name)
                yield Item(child, item, object.__getattribute__, name, is_open or self._mentions.count(name) > 0)


def _attribute_count(value: Any, key: object) -> int:
    return len(getattr(value, "__dict__", ()))


def _in_cell(cell: CellType, name: str) -> Any:
    return cell.cell_contents


def _in_vars(owner: Any, name: str) -> Any:
    return vars(owner)[name]
