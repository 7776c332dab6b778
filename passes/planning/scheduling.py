"""Scheduling one module within a limit: its graph, and the bodies of the loops and branches that take much of it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, SSAValue

from lazyhlo.ir import ops
from lazyhlo.ir.module import graph_of
from lazyhlo.passes.analysis.cost import counter_of, results_of
from lazyhlo.passes.analysis.liveness import MemoryModel, Timeline, resident_values
from lazyhlo.passes.analysis.tasks import Task
from lazyhlo.passes.framework.target import TargetDescription
from lazyhlo.passes.planning.prefetching import prefetch
from lazyhlo.passes.planning.problem import Problem
from lazyhlo.passes.planning.search import cheapest_schedule, footprint
from lazyhlo.passes.planning.stages import cut_into_stages
from lazyhlo.passes.planning.timing import seconds_of

# Each level is solved twice for each solution of the one around it.
_DEEPEST_BODY = 3


@dataclass
class Schedule:
    problem: Problem
    timeline: Timeline
    stages: list[list[Task]]
    bound: int
    """The most bytes that any order within the stages could take."""
    cost: float
    inner: dict[Task, list["Schedule"]]

    def with_inner(self) -> Iterator["Schedule"]:
        yield self
        for schedules in self.inner.values():
            for schedule in schedules:
                yield from schedule.with_inner()

    def repeated_values(self) -> list[SSAValue]:
        graph = self.problem.graph
        spans = (span for stays in self.timeline.spans for span in stays[1:])
        return [graph.values[span.buffer] for span in spans if span.reads and self.timeline.steps[span.start].ops]


class Scheduler:
    def __init__(self, module: ModuleOp, aliases: Mapping[int, int], target: TargetDescription) -> None:
        self.module, self.target, self.model = module, target, MemoryModel(module)
        self.graph = graph = graph_of(module)
        self.aliases = aliases
        self.resident = resident_values(graph, set(aliases.values()))
        self.fixed_bytes = sum(map(self.model.facts.bytes_of, self.resident))
        self._updates = {graph.body.args[index]: graph.returned[result] for index, result in aliases.items()}
        self._problems: dict[Block, Problem] = {}
        self._unplanned_scratch: dict[Task, int] = {}

    def problem(self, block: Block) -> Problem:
        if block not in self._problems:
            is_loop = isinstance(block.parent_op(), ops.WhileOp)
            aliases: Any = dict(zip(block.args, results_of(block), strict=True)) if is_loop else self._updates
            problem = Problem(self.model.timeline(block).graph, self.model.facts, self.target, aliases)
            self._problems[block] = problem
            self._unplanned_scratch.update((task, task.scratch) for task in problem.graph.tasks if _bodies(task))
        return self._problems[block]

    def schedule(self, block: Block, limit: float, depth: int = 0) -> Schedule:
        """The cheapest schedule of `block` that was found within `limit`, or else the one with the lowest peak."""
        problem = self.problem(block)
        nested = [task for task in problem.order if _bodies(task)]
        for task in nested:
            task.scratch = self._unplanned_scratch[task]
        significant = max(limit, self.model.timeline(block).peak / 10) / 20
        nested = [task for task in nested if task.scratch > significant and depth < _DEEPEST_BODY]
        for task in nested:
            problems = map(self.problem, _bodies(task))
            task.scratch = task.laid_out + max(Timeline(inner.graph, inner.order).peak for inner in problems)
        timeline = cheapest_schedule(problem, limit)
        inner = self._schedule_bodies(nested, timeline, limit, depth)
        if timeline.peak > limit and inner:
            timeline = cheapest_schedule(problem, limit)
        timeline = prefetch(problem, Timeline(problem.graph, timeline.steps), limit)
        for task, schedules in inner.items():
            task.scratch = task.laid_out + max(schedule.bound for schedule in schedules)
        stages, bound = cut_into_stages(problem, Timeline(problem.graph, timeline.steps), max(limit, timeline.peak))
        runs = Counter(timeline.steps)
        added = (
            runs[task] * _trips(task) * (schedule.cost - schedule.problem.total_cost)
            for task, schedules in inner.items()
            for schedule in schedules
        )
        return Schedule(problem, timeline, stages, bound, problem.cost_of(timeline.steps) + sum(added), inner)

    def _schedule_bodies(
        self, nested: Sequence[Task], timeline: Timeline, limit: float, depth: int
    ) -> dict[Task, list[Schedule]]:
        """Schedule the bodies of the `nested` tasks, each in the room that is left around it."""
        around = dict.fromkeys(nested, 0.0)
        for task, live in zip(timeline.steps, timeline.live, strict=True):
            if task in around:
                around[task] = max(around[task], live - task.scratch + task.laid_out)
        inner = {
            task: [self.schedule(body, limit - around[task], depth + 1) for body in _bodies(task)] for task in nested
        }
        for task, schedules in inner.items():
            task.scratch = task.laid_out + max(schedule.timeline.peak for schedule in schedules)
        return inner

    def floor(self, block: Block) -> int:
        """The temporaries that no schedule of `block` can go below: those of its largest task."""
        problem, floors = self.problem(block), [0]
        for task in problem.order:
            sizes = problem.graph.sizes
            if bodies := _bodies(task):
                held = max(sum(sizes[buffer] for buffer in side) for side in (task.inputs, task.outputs))
                floors.append(held + task.laid_out + max(map(self.floor, bodies)))
            else:
                floors.append(footprint(task, sizes))
        return max(floors)

    def heaviest(self, block: Block | None = None) -> int:
        """The bytes of the largest buffer, or of the most that one op takes beside its buffers."""
        problem = self.problem(block or self.graph.body)
        tasks = (max(map(self.heaviest, _bodies(task)), default=task.scratch) for task in problem.order)
        return max([1, *problem.graph.sizes, *tasks])

    def seconds(self, block: Block, schedule: Schedule | None = None) -> float:
        """The time that `block` is expected to take, in this schedule or else unplanned."""
        problem = self.problem(block)
        steps = schedule.timeline.steps if schedule else problem.order
        seconds = seconds_of(problem, [task for task in steps if not _bodies(task)])
        for task in filter(_bodies, steps):
            inner: Any = (schedule and schedule.inner.get(task)) or [None] * len(_bodies(task))
            seconds += _trips(task) * max(map(self.seconds, _bodies(task), inner))
        return seconds

    def values_at_peak(self, schedule: Schedule) -> list[SSAValue]:
        timeline = schedule.timeline
        inner = schedule.inner.get(timeline.steps[int(timeline.live.argmax())]) if timeline.steps else None
        inside = self.values_at_peak(max(inner, key=lambda body: body.timeline.peak)) if inner else None
        return self.model.values_at_peak(timeline, inside)


def _bodies(task: Task) -> list[Block]:
    op = task.ops[-1] if task.ops else None
    if isinstance(op, ops.WhileOp | ops.ManualComputationOp):
        return [op.regions[-1].block]
    return [region.block for region in op.regions] if isinstance(op, ops.IfOp | ops.CaseOp) else []


def _trips(task: Task) -> int:
    counter = counter_of(task.ops[-1]) if isinstance(task.ops[-1], ops.WhileOp) else None
    return counter.trips if counter else 1
