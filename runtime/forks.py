"""Refusing XLA in a forked process. Its threads stay behind in the parent, so work given to them never ends."""

import os

from lazyhlo.ir.errors import Error

_has_started = _is_forked = False


def use_xla() -> None:
    """Note that this process uses XLA, or raise if it cannot. It comes before any lock, which may never be freed."""
    global _has_started
    if _is_forked:
        raise Error(
            "this process was forked after XLA had started, so it cannot compile or compute; start workers with "
            "multiprocessing.get_context('spawn'), or fork them before the first use of lazyhlo or JAX"
        )
    _has_started = True


def is_forked() -> bool:
    """Whether this process was forked from one that had used XLA."""
    return _is_forked


def _note_fork() -> None:
    global _is_forked
    _is_forked = _has_started


os.register_at_fork(after_in_child=_note_fork)
