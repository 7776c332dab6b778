"""Naming each op after its line, for the profiler. XLA's partitioner keeps an op's name, but drops its position."""

import re

from lazyhlo.ir.text.syntax import STRING

_OP_START = re.compile(r' +(?:%\S+ = )?"(?:\w+\.)?(\w+)')
_NAMED = re.compile(rf' loc\(({STRING})\("-":[0-9]+:1\)\)$')


def with_line_names(text: str) -> str:
    """The emitter's StableHLO text, with a location such as `loc("mlp/add@12")` on each op."""
    lines, open_ops = text.split("\n"), []
    for index, line in enumerate(lines):
        if start := _OP_START.match(line):
            open_ops.append((start[1], index + 1))
        # The location of an op with regions follows the last of them.
        if (start and not line.endswith("({")) or line.lstrip().startswith("})"):
            kind, number = open_ops.pop()
            named = _NAMED.search(line)
            rest, name = (line[: named.start()], named[1][1:-1]) if named else (line, kind)
            lines[index] = f'{rest} loc("{name}@{number}")'
    return "\n".join(lines)
