"""Keeps an exception in an autograd hook from aborting the process.

The engine leaves such an exception pending while it unwinds, and a destructor on the way asks the device's guard for
its type. No Python call can return while an exception is pending, and a destructor that throws aborts. So the guard's
answer first sets the exception aside. The engine then fails without one, and `restoring` puts it back.
"""

import ctypes
import functools
import itertools
from collections.abc import Callable
from typing import Any

# The guard may be asked again before the engine returns, so the answers take slots in turn.
_SLOTS = [tuple(ctypes.c_void_p() for _ in ("type", "value", "traceback")) for _ in range(8)]
# These prototypes are private, where those of `ctypes.pythonapi` are shared by the process.
_fetch, _restore = (ctypes.PYFUNCTYPE(None)((name, ctypes.pythonapi)) for name in ("PyErr_Fetch", "PyErr_Restore"))


def answering(answer: Any) -> Callable[[], Any]:
    """A function that returns `answer`. It has no Python frame, in which Ctrl-C could raise and so abort."""
    fetches = itertools.starmap(_fetch, itertools.cycle([tuple(map(ctypes.byref, slot)) for slot in _SLOTS]))
    return map({None: answer}.get, fetches).__next__


def restoring(run_backward: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(run_backward)
    def run(*args: Any, **kwargs: Any) -> Any:
        try:
            return run_backward(*args, **kwargs)
        except SystemError:
            slot = next((slot for slot in _SLOTS if slot[0]), None)
            if slot is None:
                raise
        pending = [ctypes.c_void_p(part.value) for part in slot]
        slot[0].value = None
        return _restore(*pending)

    return run
