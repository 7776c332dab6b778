"""The counters that `--statistics` shows."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_counters: ContextVar[Counter[str] | None] = ContextVar("counters", default=None)


def count(what: str, amount: int = 1) -> None:
    """Add to a counter of the pass that is running."""
    counters = _counters.get()
    if counters is not None:
        counters[what] += amount


@contextmanager
def counting_into(counters: Counter[str]) -> Iterator[None]:
    token = _counters.set(counters)
    try:
        yield
    finally:
        _counters.reset(token)
