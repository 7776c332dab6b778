"""The figures behind `torch.accelerator`'s memory functions."""

import os
from typing import Any

import jax

from lazyhlo.runtime.lazy.configuration import current_settings

_peak = 0


def _in_use() -> int:
    device = current_settings().device
    if stats := device.memory_stats():
        return int(stats["bytes_in_use"])
    # XLA counts nothing on CPU.
    return sum(array.nbytes for array in jax.live_arrays(device.platform))


def statistics(_index: int) -> dict[str, Any]:
    """The bytes in use, and their peak: the allocator's own, or on CPU the most that a call of this has seen."""
    global _peak
    current = _in_use()
    _peak = max(_peak, current, (current_settings().device.memory_stats() or {}).get("peak_bytes_in_use", 0))
    return {name: {"all": {"current": current, "peak": _peak}} for name in ("allocated_bytes", "reserved_bytes")}


def reset_peak(_index: int) -> None:
    global _peak
    _peak = 0


def free_and_total(_index: int) -> tuple[int, int]:
    if stats := current_settings().device.memory_stats():
        return stats["bytes_limit"] - stats["bytes_in_use"], stats["bytes_limit"]
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return total - _in_use(), total
