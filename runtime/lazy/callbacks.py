"""The Python functions that an executable calls, and what happens when one of them raises."""

import threading
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lazyhlo.ir import dtypes
from lazyhlo.ir.errors import Error
from lazyhlo.ir.types import Tensor, Type


class _PerThread(threading.local):
    is_in_callback = False


_THREAD = _PerThread()


def refuse_in_callback() -> None:
    if _THREAD.is_in_callback:
        raise Error(
            "a kernel or callback runs inside a step, so it cannot compute lazy tensors; pass them as arguments"
        )


class Site(NamedTuple):
    """One callback of a step, and what to do if it raises."""

    types: Sequence[Type]
    """Of what the function returns."""
    is_contained: bool
    """Whether the step goes on with placeholders, so that the tensors which do not need the callback get values."""
    feeds_loop: bool
    later: Callable[[], Collection[int]]
    """Gives the callbacks that need this one's results."""
    carried: int
    """How many of its last operands are not the function's, but donated inputs to be saved if it raises."""

    def placeholders(self, arguments: Sequence[Any], turn: int) -> tuple[Any, ...]:
        """Results to go on with. An ordered callback hands back the token that is its first argument."""
        return tuple(self._filled(type_, turn) if isinstance(type_, Tensor) else arguments[0] for type_ in self.types)

    def _filled(self, type_: Tensor, turn: int) -> np.ndarray[Any, Any]:
        array = np.zeros(type_.shape, dtypes.NUMPY[type_.dtype])
        if self.feeds_loop:
            # Most loops end on NaN. One that calls back again gets other values in turn, until one ends it.
            fillers = (np.nan, 0, np.inf, -np.inf) if type_.dtype in dtypes.FLOAT else (0, 1, -1, 2**63 - 1, 2**31 - 1)
            with np.errstate(all="ignore"):
                array[...] = np.array(fillers[turn % len(fillers)]).astype(array.dtype)
        return array


@dataclass
class Report:
    """What the callbacks of one execution did. Each is known by its index."""

    sites: Sequence[Site]
    called: set[int] = field(default_factory=set)
    failures: dict[int, BaseException] = field(default_factory=dict)
    skipped: dict[int, int] = field(default_factory=dict)
    """The callbacks that need a failed one, and how often each has given placeholders."""
    saved: Sequence[np.ndarray[Any, Any]] = ()
    """Copies of the carried inputs."""


class Callbacks:
    """An executable's Python functions. One execution at a time puts its report in `running`, and calls them."""

    def __init__(self, functions: Sequence[Callable[..., Any]]) -> None:
        self.running: list[Report] = []
        # The executable holds these, out of the garbage collector's sight, so they must not refer back to it.
        self.entry_points = [partial(_call, function, index, self.running) for index, function in enumerate(functions)]


def _call(function: Callable[..., Any], index: int, running: list[Report], *arguments: Any) -> Any:
    (report,) = running
    site = report.sites[index]
    own = len(arguments) - site.carried
    try:
        if index not in report.skipped:
            report.called.add(index)
            _THREAD.is_in_callback = True
            return function(*arguments[:own])
    except BaseException as error:
        report.failures.setdefault(index, error)
        if site.carried and not report.saved:
            report.saved = list(map(np.array, arguments[own:]))
        if not site.is_contained:
            raise
        report.skipped = dict.fromkeys(site.later(), 0) | report.skipped
    finally:
        _THREAD.is_in_callback = False
    turn = report.skipped.get(index, 0)
    if site.feeds_loop:
        report.skipped[index] = turn + 1
    return site.placeholders(arguments, turn)
