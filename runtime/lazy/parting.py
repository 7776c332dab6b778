"""When a step runs in parts that its layers share. That compiles much sooner, and runs a little slower."""

from collections.abc import Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from lazyhlo.ir import ops
from lazyhlo.ir.module import graph_of
from lazyhlo.ir.types import Tensor, types_of
from lazyhlo.ir.xdsl_adapter import ops_of
from lazyhlo.passes.analysis.cost import Costs
from lazyhlo.passes.fit_memory import FitMemory
from lazyhlo.passes.optimize import FEWEST_LAYERS, USUAL_LAYERS, Parting
from lazyhlo.runtime.executable import Executable
from lazyhlo.runtime.lazy.compile_times import seconds_to_compile
from lazyhlo.runtime.lazy.configuration import Settings
from lazyhlo.runtime.parts import ExecutableInParts
from lazyhlo.runtime.room import NEGLIGIBLE_BYTES, has_room, is_rationed
from lazyhlo.runtime.targets import Target

# All from training steps on two CPU cores.
_SECONDS_TO_CALL, _SECONDS_TO_RECORD, _SECONDS_TO_RUN_AN_OP = 6e-5, 1e-5, 2e-6
# Each value that passes between parts is a buffer of its own, whose pages the system often has to map again.
_SECONDS_TO_MAP_A_BYTE = 1.5e-10
_MOST_SHARE_OF_CALLS = 0.1
# The loss is often less than the estimate, and a compilation stops the program.
_PATIENCE = 4
# A whole step keeps up to twice the activations, which must not surprise a long run. One with many is no faster whole.
_MOST_TEMPORARY_BYTES = 64 * 2**20
# The layers, what comes before them and what comes after. A step that can afford fewer is spared the search.
_LEAST_CALLS = FEWEST_LAYERS + 2


def parting_for(module: ModuleOp, nodes: int, is_padded: bool, target: Target, settings: Settings) -> Parting | None:
    """How a step of so many recorded nodes may be cut, if at all.

    Starting the calls must add little to its time. A padded step is compiled again for each of its buckets, so it is
    worth cutting for a smaller gain.
    """
    # The planner and outside passes need the whole graph.
    is_planned = settings.memory_budget is not None or any(type(each) is FitMemory for each in settings.pipeline.passes)
    if target.platform != "cpu" or is_planned or settings.has_outside_pass:
        return None
    every_op, costs = ops_of(graph_of(module).body), Costs(module)
    products = [op for op in every_op if isinstance(op, ops.DotGeneralOp | ops.ConvolutionOp | ops.CallOp)]
    arithmetic = sum(map(costs.of_op, products)) / target.description.flops_per_second
    seconds = arithmetic + len(every_op) * _SECONDS_TO_RUN_AN_OP + nodes * _SECONDS_TO_RECORD
    calls = int(_MOST_SHARE_OF_CALLS * seconds / _SECONDS_TO_CALL)
    layers = FEWEST_LAYERS if is_padded else USUAL_LAYERS
    return Parting(calls, layers) if calls >= _LEAST_CALLS and _has_room_to_spare(products) else None


def _has_room_to_spare(products: Sequence[Operation]) -> bool:
    """The heap keeps what parts free, and takes more than their figures say. A step near a memory limit stays whole."""
    size = sum(type_.nbytes for op in products for type_ in types_of(op.results) if isinstance(type_, Tensor))
    return size < NEGLIGIBLE_BYTES or not is_rationed() or has_room(2 * size)


def runs_before_compiling_whole(executable: Executable) -> int | None:
    """After how many runs in parts the time that they have lost pays for one executable. None if it never does."""
    if not isinstance(executable, ExecutableInParts) or executable.memory.temp_bytes > _MOST_TEMPORARY_BYTES:
        return None
    called = executable.called_parts
    lost = len(called) * _SECONDS_TO_CALL + executable.memory.temp_bytes * _SECONDS_TO_MAP_A_BYTE
    lines = sum(part.stablehlo.count("\n") for part in called)
    return int(_PATIENCE * seconds_to_compile(0, lines) / lost)
