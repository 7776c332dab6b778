"""One block to plan: its tasks, what each costs, and the transfers that could stand in for them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from xdsl.ir import SSAValue

from lazyhlo.ir import ops
from lazyhlo.ir.signature import DEVICE
from lazyhlo.passes.analysis.tasks import ModuleFacts, Task, TaskGraph
from lazyhlo.passes.framework.target import TargetDescription
from lazyhlo.passes.planning.ordering import frugal_order

HOST = "pinned_host"
# Code of unknown cost is priced like a large product, so that it is among the last to be recomputed.
_UNKNOWN_FLOPS_PER_BYTE = 100


@dataclass(eq=False)
class Transfer(Task):
    """A copy between a buffer and its twin on the host."""

    space: str = HOST


def is_offload(task: Task) -> bool:
    return isinstance(task, Transfer) and task.space == HOST


def is_transfer(task: Task) -> bool:
    return not task.ops or isinstance(task.ops[-1], ops.TransferOp)


class Problem:
    def __init__(
        self, graph: TaskGraph, facts: ModuleFacts, target: TargetDescription, aliases: Mapping[SSAValue, SSAValue]
    ) -> None:
        """`aliases` gives the result that is written over each of some parameters."""
        self.graph, self.target = graph, target
        self.bytes = list(map(facts.bytes_of, graph.values))
        numbers = graph.numbers
        pairs = [(numbers[old], numbers[new]) for old, new in aliases.items() if old in numbers and new in numbers]
        self.overwritten_by = {old: new for old, new in pairs if graph.producers[new]}
        self.costs = {task: task.flops + target.flops_per_byte * self._traffic(task) for task in graph.tasks}
        for task in graph.tasks:
            if isinstance(task.ops[-1], ops.CustomCallOp) and not task.flops:
                self.costs[task] += _UNKNOWN_FLOPS_PER_BYTE * self._traffic(task)
        self.total_cost = sum(self.costs.values())
        for task in filter(is_transfer, graph.tasks):
            self.costs[task] = (target.flops_per_host_byte or 0) * self.bytes[task.outputs[0]]
        for task in graph.tasks:
            if isinstance(task.ops[-1], ops.SelectAndScatterOp) and not target.expands_pooling:
                task.scratch = 0
        self.order = frugal_order(graph, self.without_dead_steps(graph.tasks), self.overwritten_by)
        self._transfers: dict[int, tuple[Transfer, Transfer]] = {}

    def _traffic(self, task: Task) -> int:
        written = sum(self.bytes[buffer] for buffer in task.outputs)
        # A slice or a gather reads little of a large operand.
        return 1 + written + sum(min(self.bytes[buffer], 4 * written) for buffer in task.inputs)

    def transfers_of(self, buffer: int) -> tuple[Transfer, Transfer]:
        """The tasks that offload a buffer and that bring it back."""
        if buffer not in self._transfers:
            graph, twin = self.graph, len(self.graph.values)
            store = Transfer([], (buffer,), (twin,), can_repeat=False)
            load = Transfer([], (twin,), (buffer,), can_repeat=False, space=DEVICE)
            graph.values.append(graph.values[buffer])
            graph.sizes.append(0)
            graph.producers.append(store)
            self.bytes.append(self.bytes[buffer])
            self.costs[store] = self.costs[load] = self.target.flops_per_byte * self.bytes[buffer]
            self._transfers[buffer] = store, load
        return self._transfers[buffer]

    def cost_of(self, steps: Sequence[Task]) -> float:
        return sum(map(self.costs.__getitem__, steps))

    def without_dead_steps(self, steps: Sequence[Task]) -> list[Task]:
        needed, kept = set(self.graph.results), []
        for task in reversed(steps):
            if task.has_effects or not needed.isdisjoint(task.outputs):
                needed.difference_update(task.outputs)
                needed.update(task.inputs)
                kept.append(task)
        return kept[::-1]
