import contextlib
import gc

import pytest

import lazyhlo
from lazyhlo.runtime.lazy import cache, recompiles, steps
from lazyhlo.runtime.lazy.lru import Recent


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
    monkeypatch.setattr(steps, "_STEPS", Recent())
    monkeypatch.setattr(cache, "_EXECUTABLES", Recent())
    monkeypatch.setattr(recompiles, "_latest", None)
    recompiles._EARLIER.clear()
