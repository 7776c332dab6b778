"""Starting each transfer to the device ahead of its use."""

from lazyhlo.passes.analysis.liveness import Timeline
from lazyhlo.passes.planning.problem import Problem, is_transfer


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
