"""Keeping state on the host between steps, and starting each transfer to the device ahead of its use."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from lazyhlo.ir import ops
from lazyhlo.ir.module import graph_of
from lazyhlo.ir.result_spaces import result_ports
from lazyhlo.ir.signature import DEVICE
from lazyhlo.ir.xdsl_adapter import ops_of
from lazyhlo.passes.analysis.liveness import Timeline
from lazyhlo.passes.analysis.tasks import reads_of
from lazyhlo.passes.framework.rewriting import insert_before
from lazyhlo.passes.planning.problem import HOST, Problem, is_transfer

# A transfer has a fixed cost, which a smaller value does not repay.
_SMALLEST_STATE = 4096


def parkable_state(module: ModuleOp, aliases: Mapping[int, int], problem: Problem) -> list[int]:
    """The parameters that a step updates. Those that it needs only briefly, as an optimiser's moments, come first."""
    graph, reads = graph_of(module), dict[int, list[int]]()
    for time, task in enumerate(problem.order):
        for buffer in task.inputs:
            reads.setdefault(buffer, []).append(time)
    results, spans = result_ports(graph), {}
    for index, result in aliases.items():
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


def park_on_host(module: ModuleOp, aliases: Mapping[int, int]) -> None:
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


def prefetch(problem: Problem, timeline: Timeline, limit: float) -> Timeline:
    """Move each load up until the compute after it would hide it, or memory runs out."""
    steps, sizes, rate = timeline.steps, problem.graph.sizes, problem.target.flops_per_host_byte
    if rate is None:
        return timeline
    live, places = timeline.live.copy(), [float(time) for time in range(len(steps))]
    for time, task in enumerate(steps):
        if is_transfer(task) and (size := sizes[task.outputs[0]]):
            start, uncovered, involved = time, size * rate, {*task.inputs, *task.outputs}
            while start and uncovered > 0 and live[start - 1] + size <= limit:
                before = steps[start - 1]
                if not involved.isdisjoint((*before.inputs, *before.outputs)):
                    break
                start -= 1
                uncovered -= problem.costs[before]
            live[start:time] += size
            places[time] = start - 0.5
    return Timeline(problem.graph, [steps[time] for time in sorted(range(len(steps)), key=places.__getitem__)])
