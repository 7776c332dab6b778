"""Marking parameters as donated, which `donate=` and `--donate` do before any pass runs."""

import operator
import re
from collections.abc import Iterable
from dataclasses import replace

from xdsl.dialects.builtin import ModuleOp

from lazyhlo.ir.errors import Error, UsageError, excerpt, plural
from lazyhlo.ir.module import graph_of

Donation = str | int | Iterable[int] | None
_RANGE = re.compile(r"\s*([0-9]{1,18})\s*(?:-\s*([0-9]{1,18})\s*)?")


def parse_donation(donate: Donation) -> list[range] | None:
    """Read a donation into ranges of parameter indices, or None for `all`."""
    if isinstance(donate, str):
        if donate == "all":
            return None
        matches = [_RANGE.fullmatch(part) for part in donate.split(",")]
        ranges = [range(int(match[1]), int(match[2] or match[1]) + 1) for match in matches if match]
        if len(ranges) != len(matches) or not all(ranges):
            raise UsageError(f"cannot read the donation '{excerpt(donate)}': write 'all', or indices such as 0,2,5-9")
        return ranges
    items = [] if donate is None else list(donate) if isinstance(donate, Iterable) else [donate]
    try:
        if any(isinstance(item, bool) for item in items):
            raise TypeError
        return [range(operator.index(item), operator.index(item) + 1) for item in items]
    except TypeError:
        raise UsageError(f"donate takes parameter indices or 'all', not {excerpt(repr(donate))}") from None


def mark_donated(module: ModuleOp, donate: Donation) -> None:
    """Make the parameters that `donate` names donatable and, if there are any, the graph a step barrier."""
    graph = graph_of(module)
    ports = list(graph.signature.parameters)
    ranges = parse_donation(donate)
    if ranges == []:
        return
    for indices in [range(len(ports))] if ranges is None else ranges:
        if indices.start < 0 or indices.stop > len(ports):
            index = indices.start if indices.start < 0 else indices.stop - 1
            raise Error(f"the donated index {index} is out of range: the graph has {plural(len(ports), 'parameter')}")
        for index in indices:
            ports[index] = replace(ports[index], donatable=True)
    graph.update_signature(parameters=tuple(ports), sync="step")
