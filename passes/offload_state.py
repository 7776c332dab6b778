"""Keep donated state in host memory between steps, and on the device only around its update.

%m: tensor<1024xf32> {donatable}                %m: tensor<1024xf32> {donatable, memory = pinned_host}
%new = lazy.add %m, %g              becomes     %0 = lazy.transfer %m to device {keep = true}
lazy.return %new                                %new = lazy.add %0, %g
                                                %1 = lazy.transfer %new to pinned_host {keep = true}
                                                lazy.return %1
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from lazyhlo.ir import ops
from lazyhlo.ir.errors import Error
from lazyhlo.ir.module import graph_of
from lazyhlo.ir.result_spaces import result_ports
from lazyhlo.ir.signature import DEVICE
from lazyhlo.ir.xdsl_adapter import ops_of
from lazyhlo.passes.alias_buffers import expected_aliases
from lazyhlo.passes.analysis.tasks import reads_of
from lazyhlo.passes.framework.rewriting import insert_before
from lazyhlo.passes.framework.statistics import count
from lazyhlo.passes.framework.target import target
from lazyhlo.passes.framework.typed_pass import TypedPass
from lazyhlo.passes.planning.problem import HOST
from lazyhlo.passes.planning.scheduling import Scheduler
from lazyhlo.passes.planning.writing import replace_contents, write_module

# A transfer has a fixed cost, which a smaller value does not repay.
_SMALLEST_STATE = 4096


@dataclass(frozen=True)
class OffloadState(TypedPass):
    """Keep donated state in host memory between steps."""

    name = "offload-state"
    parameters: tuple[int, ...] | None = None
    """By default, all that are worth a transfer."""

    def apply_typed(self, op: ModuleOp) -> None:
        # The order is written as one stage, which needs no call to hold it in place.
        scheduler = Scheduler(op, expected_aliases(op), replace(target(), obeys_barriers=True))
        state, body = offloadable_state(scheduler), scheduler.graph.body
        chosen = state if self.parameters is None else self.parameters
        if refused := sorted({*chosen} - {*state}):
            needs = f"donated, updated, on the device and of {_SMALLEST_STATE} bytes or more"
            raise Error(f"{self.name} cannot move parameter {refused[0]}: it must be {needs}")
        if chosen:
            # In the planner's order each transfer lands beside the update that needs it.
            problem = scheduler.problem(body)
            replace_contents(op, write_module(op, {body: (problem, [problem.order])}))
            _move_to_host(op, {index: scheduler.aliases[index] for index in chosen})
        count("parameters offloaded", len({*chosen}))


def offloadable_state(scheduler: Scheduler) -> list[int]:
    """The parameters that a step updates. Those that it needs only briefly, as an optimiser's moments, come first."""
    graph, reads = scheduler.graph, dict[int, list[int]]()
    problem = scheduler.problem(graph.body)
    for time, task in enumerate(problem.order):
        for buffer in task.inputs:
            reads.setdefault(buffer, []).append(time)
    results, spans = result_ports(graph), {}
    for index, result in scheduler.aliases.items():
        buffer = problem.graph.numbers.get(graph.body.args[index], -1)
        spaces = {graph.signature.parameters[index].memory, results[result].memory}
        if (
            buffer in reads
            and buffer in problem.overwritten_by
            and spaces <= {None, DEVICE}
            and problem.bytes[buffer] >= _SMALLEST_STATE
        ):
            spans[index] = reads[buffer][-1] - reads[buffer][0], -problem.bytes[buffer]
    return sorted(spans, key=spans.__getitem__)


def _move_to_host(module: ModuleOp, aliases: Mapping[int, int]) -> None:
    """Put these parameters, and the results that update them, in host memory."""
    graph = graph_of(module)
    parameters, results = list(graph.signature.parameters), list(graph.signature.results)
    waiting: set[SSAValue] = {graph.body.args[index] for index in aliases}
    for op in ops_of(graph.body):
        for parameter in [value for value in dict.fromkeys(reads_of(op)) if value in waiting]:
            waiting.remove(parameter)
            uses = list(parameter.uses)
            (loaded,) = insert_before(op, ops.TransferOp, parameter, space=DEVICE, keep=True)
            for use in uses:
                use.operation.operands[use.index] = loaded
    returned = list(graph.returned)
    for index, result in aliases.items():
        update: Any = returned[result].owner
        (returned[result],) = insert_before(update.next_op, ops.TransferOp, returned[result], space=HOST, keep=True)
        prefer = result if parameters[index].alias is None else None
        parameters[index] = replace(parameters[index], memory=HOST, prefer=prefer)
        results[result] = replace(results[result], memory=HOST)
    graph.terminator.operands = returned
    graph.update_signature(parameters=tuple(parameters), results=tuple(results))
