"""Naming each op after its line, for the profiler. XLA's partitioner keeps an op's name, but drops its position."""

import re

_OP_START = re.compile(r' +(?:%\S+ = )?"(?:\w+\.)?(\w+)')


def with_line_names(text: str) -> str:
    """The emitter's StableHLO text, with a location such as `loc("line12/add")` on each op."""
    lines, open_ops = text.split("\n"), []
    for index, line in enumerate(lines):
        if start := _OP_START.match(line):
            open_ops.append(f' loc("line{index + 1}/{start[1]}")')
        # The location of an op with regions follows the last of them.
        if (start and not line.endswith("({")) or line.lstrip().startswith("})"):
            lines[index] += open_ops.pop()
    return "\n".join(lines)
