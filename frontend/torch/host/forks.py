"""Refuses every op in a forked process, which lacks XLA's threads.

The runtime refuses only to compute there. A `DataLoader` worker first computes when its queue's thread pickles a batch,
where an error is dropped, and the loader would wait for that batch for ever.
"""

import os
from typing import Any, NoReturn

from lazyhlo.frontend.torch.dispatch import modes
from lazyhlo.frontend.torch.tensor.strides import layout_of
from lazyhlo.runtime.errors import LazyRuntimeError
from lazyhlo.runtime.forks import is_forked


def _refuse(*_args: Any) -> NoReturn:
    raise LazyRuntimeError(
        "the lazyhlo device cannot be used in a process that was forked after its first use;"
        " keep a DataLoader's data on CPU, or use the 'spawn' start method"
    )


_FORKED = modes.Mode(trace=_refuse, scalar=_refuse, upload=_refuse, read=_refuse, seed=_refuse, check=_refuse)


def _close_device() -> None:
    # Every tensor on the device has a layout, so without one the device is unused and the child may start it.
    if is_forked() or layout_of.cache_info().currsize:  # type: ignore[attr-defined]
        modes.current.mode = type(modes.current).mode = _FORKED


def require_open() -> None:
    if modes.current.mode is _FORKED:
        _refuse()


def register() -> None:
    os.register_at_fork(after_in_child=_close_device)
