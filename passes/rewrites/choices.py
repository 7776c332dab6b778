"""Choosing among several forms of one op: by the cost model, or by whoever has taken over the choice."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from xdsl.ir import SSAValue

from lazyhlo.ir.op import LazyOp
from lazyhlo.passes.framework.target import target


class Form(NamedTuple):
    seconds: float
    """What the cost model expects."""
    write: Callable[[], SSAValue | None]
    """Builds the form and gives its result, or None if the op has this form already."""


Chooser = Callable[[LazyOp, Mapping[str, Form]], str]


def cheapest(op: LazyOp, forms: Mapping[str, Form]) -> str:
    return min(forms, key=lambda name: forms[name].seconds)


_chooser: ContextVar[Chooser] = ContextVar("chooser", default=cheapest)


def choose(op: LazyOp, forms: Mapping[str, Form]) -> SSAValue | None:
    return forms[_chooser.get()(op, forms) if len(forms) > 1 else next(iter(forms))].write()


@contextmanager
def choosing(chooser: Chooser) -> Iterator[None]:
    token = _chooser.set(chooser)
    try:
        yield
    finally:
        _chooser.reset(token)


# Reading down columns, XLA moves one element at a time. Measured on CPU: 1.5 ns against 0.4 ns for whole rows.
_COLUMNS_OVER_ROWS = 4
_SHORTEST_FAST_ROW = 8


def seconds_to_multiply(flops: float) -> float:
    return flops / target().flops_per_second


def seconds_to_copy(nbytes: float) -> float:
    return 2 * nbytes / target().bytes_per_second


def transposing_effort(shape: tuple[int, ...], order: list[int] | tuple[int, ...]) -> int:
    """What a transpose costs, in plain copies of its operand."""
    moved = [axis for axis in order if shape[axis] != 1]
    if moved == sorted(moved):
        return 0
    row = 1
    for given, axis in zip(reversed(moved), sorted(moved, reverse=True), strict=True):
        if given != axis:
            break
        row *= shape[axis]
    return 1 if row >= _SHORTEST_FAST_ROW else _COLUMNS_OVER_ROWS
