"""The order to start from: that of the text, except that work which frees memory runs as soon as it can.

In a training step this moves each optimiser update up to its gradient, so that the gradients are never all live.
"""

from collections import Counter, defaultdict
from itertools import pairwise

from lazyhlo.passes.analysis.tasks import Task, TaskGraph

# How many tasks in a row may hold more memory before one of them must give it back.
_LOOKAHEAD = 6
_NEGLIGIBLE_BYTES = 16


def frugal_order(graph: TaskGraph, tasks: list[Task], overwritten_by: dict[int, int]) -> list[Task]:
    order = _Order(graph, tasks, overwritten_by)
    order.hoist([task for task in order.tasks if not order.blockers[task]])
    for task in order.tasks:
        if task not in order.done:
            order.hoist(order.run(task))
    return list(order.done)


class _Order:
    def __init__(self, graph: TaskGraph, tasks: list[Task], overwritten_by: dict[int, int]) -> None:
        self.sizes, self.tasks = graph.sizes, tasks
        self.done: dict[Task, None] = {}
        self.unread = Counter(buffer for task in self.tasks for buffer in task.inputs)
        edges = dict.fromkeys(pairwise(task for task in self.tasks if task.has_effects))
        for task in self.tasks:
            for buffer in task.inputs:
                if producer := graph.producers[buffer]:
                    edges[producer, task] = None
                # XLA copies a parameter if its buffer is overwritten before the last read.
                elif buffer in overwritten_by:
                    writer = graph.producers[overwritten_by[buffer]]
                    if writer and writer is not task:
                        edges[task, writer] = None
        self.blockers = Counter(later for _, later in edges)
        self.successors: dict[Task, list[Task]] = defaultdict(list)
        for earlier, later in edges:
            self.successors[earlier].append(later)

    def run(self, task: Task) -> list[Task]:
        """Put `task` next in the order, and give the tasks that it unblocks."""
        self.done[task] = None
        self.unread.subtract(task.inputs)
        self.blockers.subtract(self.successors[task])
        return [later for later in self.successors[task] if not self.blockers[later]]

    def hoist(self, ready: list[Task]) -> None:
        pending = ready[::-1]
        while pending:
            first = pending.pop()
            if first not in self.done:
                for task in self.run_without_growth(first):
                    pending += reversed(self.run(task))

    def run_without_growth(self, first: Task) -> list[Task]:
        """Tasks that can run now, from `first` on, and leave no more memory in use than before; or none."""
        run, growth = [first], 0
        reads, lifted = Counter[int](), Counter[Task]()
        for count, task in enumerate(run, 1):
            if task.has_effects or count > _LOOKAHEAD:
                break
            reads.update(task.inputs)
            growth += sum(self.sizes[buffer] for buffer in task.outputs)
            growth -= sum(self.sizes[buffer] for buffer in task.inputs if reads[buffer] == self.unread[buffer])
            if growth <= _NEGLIGIBLE_BYTES:
                return run[:count]
            lifted.update(self.successors[task])
            run += [
                later
                for later in self.successors[task]
                if lifted[later] == self.blockers[later] and later not in self.done
            ]
        return []
