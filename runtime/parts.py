"""Running a graph in parts: each function is an executable, and a layer's is called once for each layer."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from lazyhlo.ir.functions import GraphOp
from lazyhlo.ir.module import Module, copy_op, functions_of, graph_of, symbols_used
from lazyhlo.ir.signature import Port
from lazyhlo.ir.xdsl_adapter import ops_of
from lazyhlo.runtime.arguments import check_alive
from lazyhlo.runtime.executable import Executable, Memory
from lazyhlo.runtime.huge_pages import HugePages
from lazyhlo.runtime.interface import Interface
from lazyhlo.runtime.room import is_rationed, require_room, wait_for


class Call(NamedTuple):
    """Values are numbered: first the graph's parameters, and then the results of each call."""

    part: int
    operands: Sequence[int]
    finished: Sequence[int]
    """The operands and results that no later call needs."""


def separate(module: ModuleOp) -> tuple[list[Module], list[Call], list[int]]:
    """A graph for each function that the graph calls, the calls, and the numbers of the graph's results."""
    graph, functions = graph_of(module), functions_of(module)
    every_call = ops_of(graph.body)[:-1]
    values: list[SSAValue] = [*graph.body.args, *(value for op in every_call for value in op.results)]
    numbers = {value: number for number, value in enumerate(values)}
    last_reader = {value: op for op in [*every_call, graph.terminator] for value in op.operands}
    aliased = {x for x, port in zip(graph.body.args, graph.signature.parameters, strict=True) if port.alias is not None}
    # A part may overwrite a parameter only if it may at each of its calls.
    donors: dict[str, list[bool]] = {}
    for op in every_call:
        uses = Counter(op.operands)
        allowed = [x in aliased and last_reader[x] is op and uses[x] == 1 for x in op.operands]
        donors[op.attrs.callee] = [*map(min, donors.get(op.attrs.callee, allowed), allowed)]
    # Each part gets all functions that any one needs, and leaves the rest to `dce`.
    needed = {name for function in functions.values() if function is not graph for name in symbols_used(function)}
    helpers = [function for name, function in functions.items() if name in needed]
    parts = []
    for name, donatable in donors.items():
        part = GraphOp.build(graph.sym_name, copy_op(functions[name], {}).regions[0].detach_block(0))
        part.update_signature(parameters=tuple(map(Port, donatable)), sync="step", tupled=graph.signature.tupled)
        parts.append(Module.of([part, *(copy_op(helper, {}) for helper in helpers)]))
    part_of = {name: number for number, name in enumerate(donors)}
    calls = [
        Call(
            part_of[op.attrs.callee],
            [numbers[x] for x in op.operands],
            [numbers[x] for x in dict.fromkeys([*op.operands, *op.results]) if last_reader.get(x, op) is op],
        )
        for op in every_call
    ]
    return parts, calls, [numbers[value] for value in graph.returned]


class Schedule(NamedTuple):
    parts: Sequence[Executable]
    calls: Sequence[Call]
    results: Sequence[int]

    def execute_sharded(self, arguments: Sequence[Any], with_tokens: bool = False) -> _Run:
        run = _Run(self, arguments)
        if is_rationed():
            run.reach_first_overwrite()
        return run


class _Run:
    """Stands in for what XLA gives for a launch. The parts start when the results are asked for."""

    def __init__(self, schedule: Schedule, arguments: Sequence[Any]) -> None:
        self.schedule, self.values = schedule, list(arguments)
        self.launched: list[Any] = []
        self.given: list[Sequence[Any]] = []
        self.done = 0

    def reach_first_overwrite(self) -> None:
        """Run the calls that overwrite no input, so that a failure among them costs none.

        Parts allocate one after another, and most have by then. Meanwhile other threads may have taken their memory.
        """
        called = [self.schedule.parts[call.part] for call in self.schedule.calls]
        if first := next((number for number, part in enumerate(called) if part.memory.alias_bytes), 0):
            self._advance(first)
            wait_for([value for value in self.values if value is not None])
            require_room("the step", called[first].new_bytes)

    def consume_with_handlers(self, handlers: object) -> list[Any]:
        # A part may have overwritten its inputs, so Ctrl-C waits until all have started.
        interruptions: list[KeyboardInterrupt] = []
        while self.done < len(self.schedule.calls):
            try:
                self._advance(len(self.schedule.calls))
            except KeyboardInterrupt as error:
                interruptions[:] = [error]
        if interruptions:
            # In a cycle with its traceback, the error would keep the caller's tensors live until the next collection.
            raise interruptions.pop()
        return [self.values[number] for number in self.schedule.results]

    def _advance(self, stop: int) -> None:
        """Start the calls before `stop`. Through `map`, no bytecode runs between a launch and keeping its result."""
        parts, calls, _ = self.schedule
        values, launched, given = self.values, self.launched, self.given
        for number in range(self.done, stop):
            part, call = parts[calls[number].part], calls[number]
            if len(launched) == number:
                operands = [values[operand] for operand in call.operands]
                part.huge_pages.request(operands)
                self.first_result = len(values)
                launched.extend(map(part.launch, (operands,)))
            if len(given) == number:
                given.extend(map(launched[number].consume_with_handlers, (part.result_handlers,)))
            if len(values) == self.first_result:
                values.extend(given[number])
            for operand in call.finished:
                values[operand] = None
            launched[number], given[number], self.done = None, (), number + 1

    def consume_token(self) -> None:
        """Parts have no effects, so there is nothing to wait for but their results."""


class ExecutableInParts(Executable):
    compiled: Schedule

    def __init__(
        self, parts: Sequence[Executable], calls: Sequence[Call], results: Sequence[int], interface: Interface
    ) -> None:
        text = "\n".join(part.stablehlo for part in parts)
        super().__init__(Schedule(parts, calls, results), text, interface, parts[0].target)

    @property
    def called_parts(self) -> list[Executable]:
        return [self.compiled.parts[call.part] for call in self.compiled.calls]

    @property
    def last_results(self) -> Sequence[int]:
        """Each part ends at a time of its own."""
        return range(len(self.interface.results))

    def admit(self, arrays: Sequence[Any], keeping: bool = False) -> list[Any]:
        """XLA sees one part's inputs at a time. It would object to one only when earlier parts have taken others."""
        buffers = super().admit(arrays, keeping)
        if self._donors:
            for index, buffer in enumerate(buffers):
                check_alive(buffer, f"input {index}")
            addresses = [buffer.unsafe_buffer_pointer() for buffer in wait_for(buffers)]
            uses = Counter(addresses)
            self._copy_donors(buffers, [index for index in self._donors if uses[addresses[index]] > 1])
        return buffers

    @cached_property
    def memory(self) -> Memory:
        """The temporaries are the most that a part needs, together with what earlier parts have left for later ones."""
        parts, calls, _ = self.compiled
        sizes = [type_.nbytes for type_ in self.interface.parameter_types]
        arguments, outputs = sum(sizes), sum(type_.nbytes for type_ in self.interface.result_types)
        # The caller keeps its arguments, so only the results of calls are freed.
        first_result, live, peak, aliased = len(sizes), arguments, arguments, 0
        for call in calls:
            part = parts[call.part]
            sizes += [type_.nbytes for type_ in part.interface.result_types]
            peak = max(peak, live + part.memory.peak_bytes - part.memory.argument_bytes)
            live += sum(type_.nbytes for type_ in part.interface.result_types) - part.memory.alias_bytes
            live -= sum(sizes[number] for number in call.finished if number >= first_result)
            aliased += part.memory.alias_bytes
        return Memory(arguments, outputs, aliased, max(peak - (arguments + outputs - aliased), 0), 0, 0, 0, 0)

    @cached_property
    def huge_pages(self) -> HugePages:
        return HugePages(())

    @cached_property
    def flops(self) -> int:
        return sum(part.flops for part in self.called_parts)

    @property
    def hlo(self) -> str:
        return "\n".join(part.hlo for part in self.compiled.parts)
