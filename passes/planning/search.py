"""Lowering a schedule's peak: rounds of the moves that free the most for the least."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from lazyhlo.passes.analysis.liveness import Timeline
from lazyhlo.passes.analysis.tasks import Task
from lazyhlo.passes.planning.moves import Market, Move
from lazyhlo.passes.planning.problem import Problem, is_offload
from lazyhlo.passes.planning.trimming import trim

# A round takes moves down to this share of the best one's merit.
_TOLERANCE = 0.4
_PATIENCE = 12
_NEAR_MISS = 1.25
_MOST_ROUNDS = 400
# Past this the program takes too long to compile, and to run.
_MOST_GROWTH = 4


def cheapest_schedule(problem: Problem, limit: float) -> Timeline:
    """A schedule within `limit` that has no needless move, or else the lowest that was found."""
    timeline = _lower_peak(problem, problem.order, limit)
    if limit < timeline.peak < _NEAR_MISS * limit:
        # Near its goal the search is timid, and may stall. Aiming lower gets it past, and trimming takes back the rest.
        timeline = min(timeline, _lower_peak(problem, problem.order, limit / _NEAR_MISS), key=lambda found: found.peak)
    return trim(problem, timeline.steps, limit)


def _lower_peak(problem: Problem, steps: Sequence[Task], limit: float) -> Timeline:
    """Apply rounds of moves to `steps` until they fit in `limit` or stall, and give the lowest timeline."""
    graph = problem.graph
    limit = max([limit, *(footprint(task, graph.sizes) for task in steps)])
    best = timeline = Timeline(graph, steps)
    least_excess, idle_rounds = float("inf"), 0
    failures = Counter[int]()
    for _ in range(_MOST_ROUNDS):
        if best.peak <= limit or idle_rounds > _PATIENCE or len(timeline.steps) > _MOST_GROWTH * len(graph.tasks) + 64:
            break
        moves = _compatible(problem, timeline, Market(problem, timeline, limit, failures).moves(_TOLERANCE), limit)
        if not moves:
            break
        timeline = Timeline(graph, _apply(problem, timeline.steps, moves))
        excess = float((timeline.live - limit).clip(min=0).mean())
        idle_rounds = 0 if timeline.peak < best.peak or excess < 0.99 * least_excess else idle_rounds + 1
        if idle_rounds:
            failures.update(gap.buffer for move in moves for gap in move.frees)
        best, least_excess = min(best, timeline, key=lambda candidate: candidate.peak), min(excess, least_excess)
    return best


def footprint(task: Task, sizes: Sequence[int]) -> int:
    """The bytes that any schedule needs while `task` runs."""
    reused = min(max(sizes[buffer] for buffer in task.reusable), sizes[task.outputs[0]]) if task.reusable else 0
    outputs = task.outputs if len(task.outputs) == 1 else ()
    return sum(sizes[buffer] for buffer in (*task.inputs, *outputs)) + task.scratch - reused


def _compatible(problem: Problem, timeline: Timeline, moves: list[Move], limit: float) -> list[Move]:
    """The moves that are still needed when their turn comes, and that do not upset an earlier one's reckoning."""
    live, sizes = timeline.live.copy(), problem.graph.sizes
    # Prices shift as the peak comes down, so a round goes only part of the way.
    goal = max(limit, limit + 0.6 * (timeline.peak - limit) - 0.02 * limit)
    written: set[int] = set()
    relied_on: set[int] = set()
    chosen: list[Move] = []
    for move in moves:
        writes = {buffer for _, task in move.inserts for buffer in task.outputs}
        reads = {held.buffer for held in move.holds if sizes[held.buffer]}
        if not (written.isdisjoint(writes) and written.isdisjoint(reads) and relied_on.isdisjoint(writes)):
            continue
        _, start, stop = move.frees[0]
        if chosen and live[start:stop].max() <= goal:
            continue
        for intervals, sign in ((move.frees, -1), (move.holds, 1)):
            for buffer, start, stop in intervals:
                live[start:stop] += sign * sizes[buffer]
        written |= writes
        relied_on |= reads
        chosen.append(move)
    return chosen


def _apply(problem: Problem, steps: Sequence[Task], moves: list[Move]) -> list[Task]:
    inserts: dict[int, list[Task]] = defaultdict(list)
    for move in moves:
        for time, task in move.inserts:
            inserts[time].append(task)
    removed = {time for move in moves for time in move.removes}
    changed = []
    for time, task in enumerate(steps):
        if time in inserts:
            # Offloads go first. Other buffers are numbered in an order that respects their dependencies.
            changed += sorted(inserts[time], key=lambda new: (not is_offload(new), new.outputs))
        if time not in removed:
            changed.append(task)
    return problem.without_dead_steps(changed)
