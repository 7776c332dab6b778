"""Cutting a schedule into stages, within each of which XLA may order the tasks as it likes."""

from lazyhlo.passes.analysis.liveness import Timeline
from lazyhlo.passes.analysis.tasks import Task
from lazyhlo.passes.planning.problem import Problem


def cut_into_stages(problem: Problem, timeline: Timeline, limit: float) -> tuple[list[list[Task]], int]:
    """Cut into few stages that each fit even if all that it writes is live at once. Also give the most bytes then."""
    sizes, limit = problem.graph.sizes, max(limit, timeline.peak)
    negligible = limit / 500
    overwrites = {new: old for old, new in problem.overwritten_by.items() if problem.bytes[old] > negligible / 50}
    written = [0] * len(timeline.steps)
    for spans in timeline.spans:
        for span in spans:
            written[span.start] += sizes[span.buffer] if span.reads else 0
    stages: list[list[Task]] = []
    worst_case = highest = 0.0
    used: set[int] = set()
    for time, task in enumerate(timeline.steps):
        worst_case += written[time] + task.scratch - timeline.reused[time]
        # XLA would merge a task with its repeat, and copy a parameter that it might overwrite too early.
        clashes = any(buffer in used or overwrites.get(buffer) in used for buffer in task.outputs)
        # It reuses a buffer only within the stage that wrote it, so such a run of tasks is never split.
        is_full = worst_case > limit + negligible and not timeline.reused[time]
        if not stages or clashes or is_full:
            stages.append([])
            worst_case, used = timeline.live[time], set()
        highest = max(highest, worst_case)
        stages[-1].append(task)
        used.update(task.inputs, task.outputs)
    return stages, int(highest)
