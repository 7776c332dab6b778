"""From XLA's trace of one run to the seconds that each of its instructions took."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from lazyhlo.tools.profiling.hlo import Instruction


class Span(NamedTuple):
    instruction: Instruction
    start: float
    end: float


def read_spans(trace: Any, instructions: Mapping[str, Instruction]) -> list[Span]:
    """Each run of an instruction in a `jax.profiler.ProfileData`, in seconds."""
    started, ended = [], {}
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # jaxlib 0.12 warns of its own type.
        for event in (event for plane in trace.planes for line in plane.lines for event in line.events):
            stats = dict(event.stats)
            if stats.get("hlo_op") in instructions and stats.get("hlo_module") == "lazyhlo":
                started.append((instructions[stats["hlo_op"]], event.start_ns, event.end_ns, stats.get("_p")))
            elif event.name.startswith("end: "):
                # On CPU an instruction may hand its work to other threads and return. The last of them says so.
                ended[stats["_c"]] = event.start_ns
    return [Span(each, start / 1e9, max(end, ended.get(link, end)) / 1e9) for each, start, end, link in started]


def enclosing(instructions: Iterable[Instruction]) -> set[Instruction]:
    """The loops, branches and calls that any of these lies in."""
    found: set[Instruction] = set()
    for instruction in instructions:
        while instruction.caller and instruction.caller not in found:
            found.add(instruction := instruction.caller)
    return found


def share_time(spans: Collection[Span]) -> dict[Instruction, float]:
    """Give each moment in equal parts to the instructions that run in it, so that the seconds add up to the run's.

    A loop or branch gets only the moments in which nothing but loops and branches is running.
    """
    containers = enclosing({span.instruction for span in spans})
    changes = [(span.start, 1, span.instruction) for span in spans]
    changes += [(span.end, -1, span.instruction) for span in spans]
    changes.sort(key=lambda change: (change[0], -change[1]))
    seconds: dict[Instruction, float] = defaultdict(float)
    running: Counter[Instruction] = Counter()
    previous = 0.0
    for moment, step, instruction in changes:
        working = [each for each in running if each not in containers] or running.keys() - enclosing(running)
        for each in working:
            seconds[each] += (moment - previous) / len(working)
        previous = moment
        running[instruction] += step
        if not running[instruction]:
            del running[instruction]
    return seconds
