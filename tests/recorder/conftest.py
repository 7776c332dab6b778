import contextlib
import gc

import pytest

import lazyhlo
from lazyhlo.runtime.lazy import cache, recompiles, steps
from lazyhlo.runtime.lazy.padding import families, growth, pieces


@pytest.fixture(autouse=True)
def clean_slate(monkeypatch):
    """No pending tensor, setting or executable of one test reaches the next."""
    gc.collect(1)
    with contextlib.suppress(lazyhlo.Error):
        lazyhlo.mark_step()
    forget(monkeypatch)
    with lazyhlo.configure():
        yield


@pytest.fixture
def forget_executables(monkeypatch):
    return lambda: forget(monkeypatch)


def forget(monkeypatch):
    steps._STEPS.cache_clear()
    cache._EXECUTABLES.cache_clear()
    families._FAMILIES.cache_clear()
    families._SEEN_ONCE.cache_clear()
    growth._GROWN.cache_clear()
    pieces._HISTORIES.cache_clear()
    pieces._COMPILES.cache_clear()
    recompiles._COMPILES.cache_clear()
    monkeypatch.setattr(recompiles, "_latest", None)
    recompiles._EARLIER.clear()
