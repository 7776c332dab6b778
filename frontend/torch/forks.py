"""A forked process, such as a `DataLoader` worker, lacks XLA's threads and would wait for them for ever."""

import os
from typing import Any, NoReturn

from lazyhlo.frontend.torch import modes
from lazyhlo.frontend.torch.errors import DeviceError
from lazyhlo.frontend.torch.strides import layout_of


def _refuse(*_args: Any) -> NoReturn:
    raise DeviceError(
        "the lazyhlo device cannot be used in a process that was forked after its first use;"
        " keep a DataLoader's data on CPU, or use the 'spawn' start method"
    )


_FORKED = modes.Mode(trace=_refuse, scalar=_refuse, upload=_refuse, read=_refuse, seed=_refuse, check=_refuse)


def _close_device() -> None:
    # Every tensor on the device has a layout, so without one the device is unused and the child may start it.
    if layout_of.cache_info().currsize:
        modes.current.mode = type(modes.current).mode = _FORKED


def require_open() -> None:
    if modes.current.mode is _FORKED:
        _refuse()


def register() -> None:
    os.register_at_fork(after_in_child=_close_device)
