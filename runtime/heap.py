"""Giving what glibc holds of freed memory back to the system.

glibc keeps a freed block of up to 32 MiB for the thread that used it. XLA takes its temporaries and its libraries'
copies on any of its threads, so each such block can stay resident several times over.
"""

import ctypes
import os
import sys

import jaxlib

from lazyhlo.passes.framework.target import version_numbers

_LIBC = ctypes.CDLL(None) if sys.platform == "linux" else None
# Only glibc has them.
_mallopt, _trim = getattr(_LIBC, "mallopt", None), getattr(_LIBC, "malloc_trim", None)
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
# glibc starts with this, and below it mapping each block afresh would slow the whole process.
_ALWAYS_KEPT = 2**17
_largest_kept = 32 * 2**20


def release_free_memory() -> None:
    """glibc keeps what XLA freed after a large compilation, and a step's big buffers are mapped on top of that."""
    if _trim is not None:
        _trim(0)


def keep_heap_within(budget: int, peak: int, stablehlo: str) -> None:
    """From now on give back each freed block whose copies could take the process past `budget` and a tenth."""
    global _largest_kept
    copies = (os.cpu_count() or 1) + 1
    if version_numbers(jaxlib.__version__) >= (0, 12):
        # Its library leaves a hole in the heap for nearly each product.
        copies += stablehlo.count("stablehlo.dot_general")
    largest = max((budget + budget // 10 - peak) // copies, _ALWAYS_KEPT)
    if _mallopt and largest < _largest_kept:
        _largest_kept = largest
        _mallopt(_M_MMAP_THRESHOLD, largest)
        _mallopt(_M_TRIM_THRESHOLD, 2 * largest)
        release_free_memory()
