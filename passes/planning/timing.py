"""How long a schedule takes: its arithmetic, the bytes that it moves, and the start of each kernel in each trip."""

from collections.abc import Sequence

from lazyhlo.ir import ops
from lazyhlo.passes.analysis.tasks import Task
from lazyhlo.passes.planning.problem import Problem, is_transfer

# The order of magnitude of starting one kernel, on a CPU's thread pool as on a GPU.
SECONDS_TO_START = 5e-6


def seconds_of(problem: Problem, tasks: Sequence[Task]) -> float:
    """For tasks without bodies."""
    target, seconds = problem.target, 0.0
    for task in tasks:
        if is_transfer(task):
            seconds += problem.costs[task] / target.flops_per_second
        else:
            seconds += task.flops / target.flops_per_second + _moved_bytes(problem, task) / target.bytes_per_second
    return seconds + SECONDS_TO_START * len(tasks)


def _moved_bytes(problem: Problem, task: Task) -> int:
    read = sorted(problem.bytes[buffer] for buffer in task.inputs)
    if isinstance(task.ops[-1], ops.DynamicUpdateSliceOp | ops.ScatterOp):
        # These write into their largest operand, and touch little of it.
        return 2 * sum(read[:-1])
    written = sum(problem.bytes[buffer] for buffer in task.outputs)
    is_picking = any(isinstance(op, ops.DynamicSliceOp | ops.SliceOp | ops.GatherOp) for op in task.ops)
    return written + 2 * task.scratch + sum(min(size, written) if is_picking else size for size in read)
