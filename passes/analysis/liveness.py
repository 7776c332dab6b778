"""How many bytes are live at each step of a program, and which values make up its peak.

The figures are for one device and for the ops in the order of the text. They are a model: XLA picks its own order.
"""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, OpResult, SSAValue

from lazyhlo.ir import ops
from lazyhlo.ir.errors import Position
from lazyhlo.ir.functions import FunctionOp, GraphOp
from lazyhlo.ir.module import graph_of
from lazyhlo.ir.result_spaces import result_ports
from lazyhlo.ir.signature import DEVICE, Port
from lazyhlo.ir.sizes import show_size
from lazyhlo.ir.text.printer import value_names
from lazyhlo.ir.types import type_of
from lazyhlo.ir.xdsl_adapter import ops_of, position_of
from lazyhlo.passes.analysis.tasks import ModuleFacts, Task, TaskGraph, find_tasks


class Span:
    """One stay of a buffer in memory: the step that writes it, and those that read it."""

    __slots__ = ("buffer", "reads", "start")

    def __init__(self, buffer: int, start: int) -> None:
        self.buffer, self.start = buffer, start
        self.reads: list[int] = []

    @property
    def end(self) -> int:
        return self.reads[-1] if self.reads else self.start


class Timeline:
    """The temporaries of a sequence of tasks. A task may occur again; a read is of the latest write."""

    def __init__(self, graph: TaskGraph, steps: Sequence[Task]) -> None:
        self.graph, self.steps = graph, steps
        self.spans: list[list[Span]] = [[] for _ in graph.values]
        spans, sizes = self.spans, graph.sizes
        changes = [0.0] * (len(steps) + 1)
        for time, task in enumerate(steps):
            for buffer in task.inputs:
                if spans[buffer]:
                    spans[buffer][-1].reads.append(time)
            for buffer in task.outputs:
                spans[buffer].append(Span(buffer, time))
        for size, stays in zip(sizes, spans, strict=True):
            for span in stays:
                if span.reads:
                    changes[span.start] += size
                    changes[span.reads[-1] + 1] -= size
        self.reused = [self._reused(time) if task.reusable else 0 for time, task in enumerate(steps)]
        """The bytes that each step saves by writing over what the step before wrote for it alone."""
        self.live = np.cumsum(changes[:-1]) + [float(task.scratch) for task in steps] - self.reused
        self.peak = int(self.live.max(initial=0))

    def _reused(self, time: int) -> int:
        task, sizes = self.steps[time], self.graph.sizes
        for buffer in task.reusable:
            if buffer in self.steps[time - 1].outputs and any(span.reads == [time] for span in self.spans[buffer]):
                return min(sizes[buffer], sizes[task.outputs[0]])
        return 0

    def live_at(self, time: int) -> list[int]:
        return [span.buffer for stays in self.spans for span in stays if span.reads and span.start <= time <= span.end]


class LiveValue(NamedTuple):
    name: str
    """Its name in the lazy text, such as `%7`, or `%7 in @f`."""
    type: str
    bytes: int
    origin: str
    """The name of the op that computes it, or `parameter`."""
    position: Position | None

    def __str__(self) -> str:
        place = f" at {self.position}" if self.position else ""
        return f"{show_size(self.bytes):>9}  {self.name}: {self.type}, {self.origin}{place}"

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {"position": self.position and str(self.position)}


@dataclass(frozen=True)
class Liveness:
    ops: list[Operation]
    """The ops of the graph's body."""
    live_bytes: list[int]
    """The bytes in use while each op runs. Parameters and results count throughout, as in `peak_bytes`."""
    fixed_bytes: int
    """The parameters and the results that do not reuse one."""
    peak_bytes: int
    peak_index: int
    at_peak: list[LiveValue]
    """The values at the peak, largest first, with those inside the call or loop that is running."""


def analyse_liveness(module: ModuleOp, aliases: Mapping[int, int] | None = None) -> Liveness:
    """The live bytes at each op of a typed module. `aliases`, from parameter to result, stand in for its own."""
    model, graph = MemoryModel(module), graph_of(module)
    aliased = {port.alias for port in graph.signature.parameters} if aliases is None else {*aliases.values()}
    resident = resident_values(graph, aliased)
    timeline, fixed = model.timeline(graph.body), sum(map(model.facts.bytes_of, resident))
    during = {task.ops[-1]: int(live) for task, live in zip(timeline.steps, timeline.live, strict=True)}
    after = timeline.live - [task.scratch for task in timeline.steps] + timeline.reused
    for stays in timeline.spans:
        for span in stays:
            after[span.end] -= timeline.graph.sizes[span.buffer] if span.reads else 0
    body, live_bytes, between, done = ops_of(graph.body), [], 0, 0
    for op in body:
        live_bytes.append(fixed + during.get(op, between))
        if op in during:
            between, done = int(after[done]), done + 1
    values = model.describe([*resident, *model.values_at_peak(timeline)])
    return Liveness(body, live_bytes, fixed, max(live_bytes), live_bytes.index(max(live_bytes)), values)


def resident_values(graph: GraphOp, aliased: Container[int | None]) -> list[SSAValue]:
    """The parameters and results that have a buffer of their own on the device. `aliased` results have none."""
    results = enumerate(zip(graph.returned, result_ports(graph), strict=True))
    pairs: list[tuple[SSAValue, Port]] = [*zip(graph.body.args, graph.signature.parameters, strict=True)]
    pairs += [pair for index, pair in results if index not in aliased]
    return [value for value, port in pairs if port.memory in (None, DEVICE)]


class MemoryModel:
    """The timelines of a module's blocks, until it is changed."""

    def __init__(self, module: ModuleOp) -> None:
        self.facts = ModuleFacts(module)
        self._timelines: dict[Block, Timeline] = {}
        self._names: dict[Operation, dict[SSAValue, str]] = {}

    def timeline(self, block: Block) -> Timeline:
        if block not in self._timelines:
            graph = find_tasks(block, self.facts, lambda inner: self.timeline(inner).peak)
            self._timelines[block] = Timeline(graph, graph.tasks)
        return self._timelines[block]

    def values_at_peak(self, timeline: Timeline, inside: list[SSAValue] | None = None) -> list[SSAValue]:
        """The values that are live at the peak. `inside` gives those of a running body that has its own schedule."""
        if not timeline.steps:
            return []
        time, graph = int(timeline.live.argmax()), timeline.graph
        values = [graph.values[buffer] for buffer in timeline.live_at(time) if graph.sizes[buffer]]
        if inside is not None:
            return values + inside
        task = timeline.steps[time]
        bodies = [self.timeline(body) for op in task.ops[-1:] for body in self.facts.bodies_of(op)]
        return values + self.values_at_peak(max(bodies, key=lambda body: body.peak)) if bodies else values

    def describe(self, values: Sequence[SSAValue]) -> list[LiveValue]:
        return sorted(map(self._describe, values), key=lambda value: -value.bytes)

    def _describe(self, value: SSAValue) -> LiveValue:
        function: Any = value.owner.parent_op()
        while not isinstance(function, FunctionOp):
            function = function.parent_op()
        if function not in self._names:
            self._names[function] = value_names(function)
        name = self._names[function][value] + ("" if isinstance(function, GraphOp) else f" in @{function.sym_name}")
        owner = self._source(value).owner
        origin, op = ("parameter", owner.parent_op()) if isinstance(owner, Block) else (owner.name, owner)
        return LiveValue(name, type_of(value).text, self.facts.bytes_of(value), origin, position_of(op))

    def _source(self, value: SSAValue) -> SSAValue:
        """For the result of a call, the value that the callee computes."""
        while isinstance(value, OpResult) and isinstance(value.op, ops.CallOp):
            returned = self.facts.functions[value.op.attrs.callee].returned[value.index]
            if not isinstance(returned, OpResult):
                break
            value = returned
        return value
