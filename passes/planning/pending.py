"""The budget that a later pass of the running pipeline will plan for."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_budget: ContextVar[int | None] = ContextVar("budget", default=None)


def pending_budget() -> int | None:
    return _budget.get()


@contextmanager
def planning_for(budget: int) -> Iterator[None]:
    token = _budget.set(budget)
    try:
        yield
    finally:
        _budget.reset(token)
