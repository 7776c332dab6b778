"""Finding out, before XLA allocates, whether it can.

On CPU, XLA takes a program's donated inputs at the call and allocates later, in the background. If that fails the
inputs are gone, reading a result aborts the process, and so do the other devices of a mesh when they tire of waiting.
A GPU, too, may have taken the inputs by the time that it finds no room for the rest.
"""

import mmap
import os
import re
import resource
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from lazyhlo.ir.errors import Error, Position, excerpt
from lazyhlo.ir.sizes import show_size
from lazyhlo.runtime.errors import AllocationError, RunError

# A process that cannot get this much cannot run Python either, so less is not worth a system call.
NEGLIGIBLE_BYTES = 2**20
# XLA frees a run's temporaries just after it reports that the run has ended.
_PAUSES = (0.001, 0.01, 0.1)


def run_error(subject: str, cause: BaseException, position: Position | None = None) -> RunError:
    """Our error for one that XLA or NumPy raised."""
    # XLA says this once more for each program that has waited for the one that failed.
    text = str(cause).replace("Error dispatching computation: ", "")
    reason = excerpt(" ".join(text.split()), 600) or type(cause).__name__
    is_allocation = isinstance(cause, MemoryError) or re.search("(?i)RESOURCE_EXHAUSTED|out of memory", reason)
    return (AllocationError if is_allocation else RunError)(f"{subject}: {reason}", position)


@contextmanager
def translating_xla(subject: str) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except (RuntimeError, ValueError, MemoryError) as error:
        raise run_error(subject, error) from None


def wait_for(results: Sequence[Any]) -> Sequence[Any]:
    """Wait for a program that runs in the background, and raise its error if it has one."""
    with translating_xla("the program failed to run"):
        for result in results:
            result.block_until_ready()
    return results


def require_room(subject: str, size: int) -> bool:
    """Raise unless `size` more bytes of main memory can be had.

    Return whether they are contested, in that another allocation could take them before XLA does.
    """
    if size < NEGLIGIBLE_BYTES:
        return False
    # Linux hands out memory that it does not have, and later kills the process without a word.
    if size > capacity():
        raise AllocationError(
            f"{subject} needs {show_size(size)} of memory, but this machine has {show_size(capacity())}"
        )
    if not is_rationed():
        return False
    for pause in _PAUSES:
        if has_room(size):
            return True
        time.sleep(pause)
    raise AllocationError(f"{subject} needs {show_size(size)} of memory, more than this process may still allocate")


def bounded_gpus(devices: Sequence[Any]) -> list[Any]:
    """Those of `devices` that are this process's GPUs, and whose allocator has a limit that it never exceeds."""
    if os.environ.get("XLA_PYTHON_CLIENT_ALLOCATOR", "default").lower() not in ("default", "bfc"):
        return []
    own = [each for each in devices if each.platform == "gpu" and each.process_index == each.client.process_index()]
    return [each for each in own if (each.memory_stats() or {}).get("bytes_limit")]


def require_gpu_room(subject: str, size: int, gpus: Sequence[Any], inputs: Sequence[Any]) -> None:
    """Raise unless each of these GPUs has `size` bytes free, at the latest when `inputs` have been computed."""
    if size < NEGLIGIBLE_BYTES or size <= _least_free(gpus):
        return
    wait_for(inputs)
    for pause in _PAUSES:
        time.sleep(pause)
        if size <= (free := _least_free(gpus)):
            return
    advice = "a memory budget makes lazyhlo recompute or offload to fit"
    raise AllocationError(f"{subject} needs {show_size(size)} on the GPU, which has {show_size(free)} free; {advice}")


def _least_free(gpus: Sequence[Any]) -> int:
    return int(min(stats["bytes_limit"] - stats["bytes_in_use"] for stats in (each.memory_stats() for each in gpus)))


def is_rationed() -> bool:
    """Whether allocations count against a limit. Otherwise only its own size can make one fail."""
    limits = resource.getrlimit(resource.RLIMIT_AS)[0], resource.getrlimit(resource.RLIMIT_DATA)[0]
    return limits != (resource.RLIM_INFINITY, resource.RLIM_INFINITY) or _never_overcommits()


def has_room(size: int) -> bool:
    """Ask the system for `size` bytes, and give them back untouched."""
    try:
        mmap.mmap(-1, size, mmap.MAP_PRIVATE).close()
    except (OSError, OverflowError):
        return False
    return True


def free_main_memory() -> int:
    """The bytes that this process can still take without swapping, within its container's limit and its own."""
    free = [
        1024 * _number_in("/proc/meminfo", "MemAvailable:")
        or os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
    ]
    if granted := _number_in("/sys/fs/cgroup/memory.max"):
        droppable = _number_in("/sys/fs/cgroup/memory.stat", "inactive_file")
        free.append(granted - _number_in("/sys/fs/cgroup/memory.current") + droppable)
    for kind, label in ((resource.RLIMIT_AS, "VmSize:"), (resource.RLIMIT_DATA, "VmData:")):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            free.append(limit - 1024 * _number_in("/proc/self/status", label))
    return max(min(free), 0)


@cache
def _never_overcommits() -> bool:
    return _number_in("/proc/sys/vm/overcommit_memory") == 2


@cache
def capacity() -> int:
    """The memory of the machine or its container, with swap."""
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    granted = _number_in("/sys/fs/cgroup/memory.max") or installed
    return min(installed, granted) + 1024 * _number_in("/proc/meminfo", "SwapTotal:")


def _number_in(path: str, label: str = "") -> int:
    """The number after `label` in a file of the system, or zero if there is no such file."""
    with suppress(OSError):
        if match := re.search(rf"{label}\s*([0-9]+)", Path(path).read_text()):
            return int(match[1])
    return 0
