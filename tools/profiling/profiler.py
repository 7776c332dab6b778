"""Running an executable under XLA's tracer, and giving the time to the ops of its graph."""

import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from lazyhlo.ir.errors import Error, Position, UsageError
from lazyhlo.ir.module import callees_first, walk
from lazyhlo.ir.names import scope_of
from lazyhlo.ir.op import LazyOp
from lazyhlo.ir.types import show_types, types_of
from lazyhlo.ir.xdsl_adapter import operands_of, paused_gc, position_of
from lazyhlo.lowering.emitter import lower
from lazyhlo.lowering.reading.sources import read_program
from lazyhlo.runtime import jax_adapter
from lazyhlo.runtime.executable import Executable
from lazyhlo.runtime.parts import ExecutableInParts
from lazyhlo.runtime.room import translating_xla, wait_for
from lazyhlo.tools.profiling.attribution import Work, attribute
from lazyhlo.tools.profiling.hlo import Instruction, read_instructions
from lazyhlo.tools.profiling.results import Entry, Profile
from lazyhlo.tools.profiling.timeline import Span, read_spans, share_time

_SECONDS_OF_RUNS, _MOST_RUNS = 2.0, 15


def profile(executable: Executable, *arrays: Any, runs: int | None = None) -> Profile:
    """Run `executable` on `arrays`, and give the time of each op. No input is donated.

    After one run to warm up it traces `runs` more, or by default as many as take two seconds, and keeps the medians.
    """
    if not isinstance(executable, Executable):
        raise Error(f"profile takes an executable from lazyhlo.compile, not a {type(executable).__name__}")
    if isinstance(executable, ExecutableInParts):
        raise Error("a program in parts cannot be profiled; compile it without optimize's option calls")
    if runs is not None and (type(runs) is not int or runs < 1):
        raise UsageError(f"runs must be a whole number of at least 1, not {runs!r}")
    wait_for(executable(*executable.admit(arrays, keeping=True)))
    instructions = read_instructions(executable.hlo)
    shares, counts = [], Counter[Instruction]()
    for spans in _traced_runs(executable, arrays, instructions, runs):
        shares.append(share_time(spans))
        counts.update(span.instruction for span in spans)
    seconds = {each: statistics.median(share.get(each, 0.0) for share in shares) for each in counts}
    devices = executable.target.first(executable.interface.device_count)
    local = sum(device.process_index == device.client.process_index() for device in devices)
    calls = {each: count / len(shares) / local for each, count in counts.items()}
    with paused_gc():
        compiled = read_program(executable.stablehlo, "<stablehlo>")
        work = attribute(compiled, instructions, calls)
        entries = _entries(work, seconds, calls, _origins(compiled, executable.graph), _scopes(compiled), local)
    return Profile(sorted(entries, key=lambda entry: -entry.seconds), len(shares))


def _traced_runs(
    executable: Executable, arrays: Sequence[Any], instructions: Mapping[str, Instruction], runs: int | None
) -> Iterator[list[Span]]:
    deadline = time.perf_counter() + _SECONDS_OF_RUNS
    for _ in range(runs or _MOST_RUNS):
        buffers = wait_for(executable.admit(arrays, keeping=True))
        with translating_xla("the program cannot be traced"):
            trace = jax_adapter.traced(lambda: wait_for(executable.run_unchecked(buffers)))  # noqa: B023
        yield read_spans(trace, instructions)
        if not runs and time.perf_counter() > deadline:
            return


def _origins(compiled: ModuleOp, graph: ModuleOp | None) -> dict[LazyOp, LazyOp]:
    """For each op of the compiled text, the same op with the location that it has in the graph."""
    located = compiled if graph is None else read_program(lower(graph, locations=True), "<stablehlo>")
    return dict(zip(walk(compiled), walk(located), strict=True))


def _entries(
    work: Mapping[Instruction, Work],
    seconds: Mapping[Instruction, float],
    calls: Mapping[Instruction, float],
    origins: Mapping[LazyOp, LazyOp],
    scopes: Mapping[LazyOp, str],
    devices: int,
) -> Iterator[Entry]:
    groups: dict[tuple[LazyOp | None, str | None], list[Instruction]] = {}
    for instruction, each in work.items():
        groups.setdefault((each.op, each.added), []).append(instruction)
    for (op, added), group in groups.items():
        position: Position | None = position_of(origins[op]) if op else None
        yield Entry(
            op=f"xla.{added}" if added or not op else _name(op),
            scope=(scopes[op] or None) if op else None,
            position=position,
            types=f"({show_types(types_of(operands_of(op)))}) -> {show_types(types_of(op.results))}" if op else "",
            seconds=sum(seconds[instruction] for instruction in group),
            flops=round(sum(work[instruction].flops for instruction in group)),
            bytes=round(devices * sum(work[instruction].bytes for instruction in group)),
            calls=round(sum(calls[instruction] for instruction in group)),
            fused=tuple(sorted({_name(other) for instruction in group for other in work[instruction].fused})),
            instructions=tuple(sorted(instruction.name for instruction in group)),
        )


def _name(op: LazyOp) -> str:
    """A custom call and an op without a record go by what they stand for."""
    return str(getattr(op.attrs, "call_target_name", None) or getattr(op.attrs, "op_name", op.name))


def _scopes(module: ModuleOp) -> dict[LazyOp, str]:
    """The scope of each op. The ops of a function stand in the scope that all of its calls share."""
    scopes, calls = {}, defaultdict[str, list[list[str]]](list)
    for function in reversed(callees_first(module)):
        outer = [
            same[0]
            for same in takewhile(lambda same: len(set(same)) == 1, zip(*calls[function.sym_name], strict=False))
        ]
        for op in walk(function):
            parts = [*outer, *filter(None, scope_of(op).split("/"))]
            scopes[op] = "/".join(parts)
            if op.callee:
                calls[getattr(op.attrs, op.callee)].append(parts)
    return scopes
