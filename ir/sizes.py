"""Sizes in bytes, as people write and read them."""

import operator
import re
from decimal import Decimal

from lazyhlo.ir.errors import UsageError, excerpt

AUTO = "auto"
"""The budget that stands for what the device has free."""
_UNITS = {"": 1, "b": 1} | {
    f"{prefix}{suffix}": base ** (power + 1)
    for power, prefix in enumerate("kmgt")
    for suffix, base in (("b", 1000), ("ib", 1024))
}
_SIZE = re.compile(r"\s*([0-9]{1,20}(?:\.[0-9]{1,20})?)\s*([a-z]*)\s*")


def parse_size(size: int | str) -> int:
    """Read a number of bytes from an integer, or from text such as `512MB` or `1.5GiB`."""
    if isinstance(size, str):
        match = _SIZE.fullmatch(size.lower())
        if match and match[2] in _UNITS and (_UNITS[match[2]] > 1 or "." not in match[1]):
            return int(Decimal(match[1]) * _UNITS[match[2]])
    elif hasattr(size, "__index__") and not isinstance(size, bool) and size >= 0:
        return operator.index(size)
    raise UsageError(f"cannot read the size {excerpt(repr(size))}: write a number of bytes, or such as 512MB or 1.5GiB")


def parse_budget(budget: int | str) -> int | str:
    """A size in bytes, or `AUTO`."""
    return AUTO if isinstance(budget, str) and budget.strip().lower() == AUTO else parse_size(budget)


def show_size(count: int) -> str:
    for unit, scale in (("TB", 10**12), ("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count} B"
