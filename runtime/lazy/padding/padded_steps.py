"""A step's executable for a bucket of sizes."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block
from xdsl.passes import ModulePass

from lazyhlo.ir.errors import Error, Position
from lazyhlo.ir.module import graph_of
from lazyhlo.ir.types import Tensor, type_of
from lazyhlo.passes.framework.dumps import DumpOptions
from lazyhlo.passes.pad_shapes import PadShapes, install
from lazyhlo.passes.padding.sizes import CannotPad
from lazyhlo.passes.padding.walking import padded_body
from lazyhlo.runtime import jax_adapter
from lazyhlo.runtime.budgets import budget_in_bytes
from lazyhlo.runtime.errors import AllocationError
from lazyhlo.runtime.lazy.assembly import MAX_KEPT_BYTES, Boundary
from lazyhlo.runtime.lazy.compile_times import seconds_to_compile
from lazyhlo.runtime.lazy.compiled_steps import CompiledStep
from lazyhlo.runtime.lazy.configuration import Settings
from lazyhlo.runtime.lazy.nodes import Blame, Buffer, Node, padded_origin
from lazyhlo.runtime.lazy.padding.buckets import Bounds, Policy
from lazyhlo.runtime.lazy.padding.guessing import guessed_labels
from lazyhlo.runtime.lazy.padding.marking import Marking, places_in_step
from lazyhlo.runtime.lazy.padding.variables import Variables, Vector
from lazyhlo.runtime.lazy.rooms import Trimmer
from lazyhlo.runtime.lazy.splicing import Splicer
from lazyhlo.runtime.lazy.step_mesh import Grid
from lazyhlo.runtime.lazy.structure import Structure, picker
from lazyhlo.runtime.room import require_gpu_room, require_room

_MOST_COPIED_BYTES = 2**20
_TRIMMER = Trimmer()


class StaysExact(Exception):
    """A step is not padded. `variables` are those that no bucket can hold, and `reason` is for the user."""

    def __init__(self, reason: str, variables: Sequence[int] = ()) -> None:
        self.reason, self.variables = reason, variables


class SplitPadding(Error):
    """A device's part of a padded tensor would not be its part of the tensor."""


class Sample(NamedTuple):
    """All that it takes to compile a step, without its data."""

    structure: Structure
    boundary: Boundary
    positions: Sequence[Position | None]
    grid: Grid | None
    settings: Settings
    numbers: Vector
    counts: Sequence[int]
    """How many of the numbers each node has."""


Seeds = Sequence[tuple[int, int]]
"""Dimensions that are known to change, each as a parameter's number and a place in its shape."""


class PaddedStep(CompiledStep):
    runs = runs_at_other_sizes = 0
    """How many have run, and how many of those had padded dimensions. While the second rises, sizes are changing."""

    def __init__(self, sample: Sample, variables: Variables | Seeds, policy: Policy) -> None:
        """Compile for the sample's bucket, or raise `StaysExact`. From seeds, the variables are guessed."""
        self._sample, self._known, self._policy = sample, variables, policy
        structure, boundary, positions, grid, settings, *_ = sample
        self.waste = defaultdict[Bounds, float](float)
        """The seconds that it has cost steps, beyond what each tighter bucket would have."""
        super().__init__(structure, boundary, positions, grid, settings)
        self.compile_seconds = seconds_to_compile(self.workload.op_count, self.executable.stablehlo.count("\n"))
        interface = self.executable.interface
        self.rooms = list(zip(boundary.buffers, interface.parameter_types, strict=False))
        self._results = list(zip(self.origins, interface.result_types, strict=True))
        inputs = [(structure.origins[index], room) for index, room in self.rooms]
        ports = [*zip(boundary.buffers, inputs, strict=True), *zip(boundary.results, self._results, strict=True)]
        padded = [(index, *port, axes) for (index, port), axes in zip(ports, self._padded_axes, strict=True) if axes]
        if grid and any(_is_split(origin.sharding, room, axes) for _, origin, room, axes in padded):
            raise SplitPadding("a size that changes is split over the mesh")
        self._padded_nodes = picker([index for index, *_ in padded])
        self._padded_bytes = sum(room.nbytes for _, _, room, _ in padded)
        self._padded_inputs = [pair for pair, axes in zip(self.rooms, self._padded_axes, strict=False) if axes]
        self._sharding = self.executable.parameter_shardings[-1]
        self._aval = jax_adapter.abstract_value((len(self.variables),), np.dtype(np.int64), self._sharding)
        # A step in parts is later compiled whole, for the same bucket.
        self._known, self._policy = self.variables, lambda *_, bounds=self.bounds: bounds

    def prepare(self, module: ModuleOp, splicer: Splicer, settings: Settings) -> Sequence[ModulePass]:
        places, variables = places_in_step(module, self.boundary, splicer, self._sample.counts), self._known
        if not isinstance(variables, Variables):
            body = graph_of(module).body
            seeds = [(body.args[number], at) for number, at in variables]
            recorded: Any = [op for _, own in splicer.spliced.values() for op in own]
            labels = guessed_labels(places, self._sample.counts, recorded, seeds)
            variables = Variables(labels, [self._sample.numbers])
        self.variables, marking = variables, Marking(module, places, variables)
        if marking.unreachable:
            raise StaysExact("the sizes change within a function that is not inlined", [*marking.unreachable])
        self.workload = work = marking.workload(settings.target_in_force.description)
        if not (work.dimensions or marking.moves_a_box):
            raise StaysExact("")
        values = [history[-1] for history in work.histories]
        bounds = self._policy(work, values)
        if bounds is None:
            raise StaysExact("padding it would take longer than compiling does")
        self.bounds, self.seconds = bounds, work.seconds(bounds)
        inputs = marking.graph.body.args[: len(self.boundary.buffers)]
        self._padded_axes = [[*marking.dimensions.get(port, ())] for port in (*inputs, *marking.graph.returned)]
        grid = self._sample.grid
        whole = grid.describe(None, Tensor([1], "i64"), splicer.mesh_name(grid.mesh)) if grid else None
        variable_of = {scalar: at for at, scalar in enumerate(marking.mark(bounds, whole))}
        try:
            padded = padded_body(module)
        except CannotPad as refusal:
            raise StaysExact(str(refusal), [variable_of[size.scalar] for size in refusal.sizes]) from None
        if any(each.size.scalar not in variable_of for each in padded.assumptions):
            raise StaysExact("")  # A guess has missed a size that follows from those it found.
        self._assumptions = [each.numbered(variable_of) for each in padded.assumptions]
        budget = budget_in_bytes(settings.memory_budget, module, settings.target_in_force, has_arguments=True)
        if budget is not None and not grid and _peak_while_padding(marking.graph.body, padded.body) > budget:
            raise Error("the budget has no room to pad its inputs")
        if settings.dumps != DumpOptions():
            return [PadShapes()]
        install(module, padded)
        return ()

    def values_for(self, numbers: Vector) -> list[int] | None:
        """The values of the variables in a step with these numbers, if it can run on this executable."""
        values = self.variables.values_in(numbers)
        return values if values is not None and all(holds(values) for holds in self._assumptions) else None

    def gives(self, boundary: Boundary) -> bool:
        """Whether it can serve for this boundary, if need be by throwing some results away or copying small inputs.

        A text's first token leaves the prompt to the user, and its last drops the cache.
        """
        if (boundary.results, boundary.donors) == (self.boundary.results, self.boundary.donors):
            return True
        own, wanted = dict(zip(self.boundary.results, self.boundary.result_types, strict=True)), {*boundary.results}
        disputed = boundary.donors ^ self.boundary.donors
        extra = sum(type_.nbytes for index, type_ in own.items() if index not in wanted)
        copied = sum(room.nbytes for index, room in self.rooms if index in disputed) if disputed else 0
        return wanted <= own.keys() and extra <= MAX_KEPT_BYTES and copied <= _MOST_COPIED_BYTES

    def copied_bytes(self, nodes: list[Node]) -> int:
        """The size of the inputs that have yet to get its padding."""
        return sum([room.nbytes for index, room in self._padded_inputs if nodes[index].origin.room is not room])  # type: ignore[attr-defined]

    def has_room(self, nodes: list[Node]) -> bool:
        copied = self.copied_bytes(nodes)
        try:
            require_room("the step", max(self.executable.new_bytes, copied) + copied)
            if self.gpus:
                require_gpu_room("the step", self.gpu_bytes + copied, self.gpus, [])
        except AllocationError:
            return False
        return True

    def run(self, nodes: list[Node], blame: Blame) -> Sequence[Node]:
        results = super().run(nodes, blame)
        PaddedStep.runs += 1
        PaddedStep.runs_at_other_sizes += bool(self.workload.dimensions)
        _TRIMMER.note_run(self._padded_nodes(nodes), self._padded_bytes)
        return results

    def load_sizes(self, values: Sequence[int], nodes: list[Node], boundary: Boundary) -> None:
        """Make ready to run these nodes."""
        self.spared = [parameter for parameter in self.consumed if boundary.buffers[parameter] not in boundary.donors]
        self.last_arguments = [jax_adapter.copy_to_devices(np.array(values, np.int64), self._aval, self._sharding)]
        results: Any = zip(self.results(nodes), self._results, strict=True)
        self.origins: list[Buffer] = [
            origin if room is origin.type is node.type else padded_origin(origin, node.type, room)
            for node, (origin, room) in results
        ]


def _is_split(sharding: Any, room: Any, axes: Sequence[int]) -> bool:
    parts = sharding.shard_shape(room.shape)
    return any(parts[at] != room.shape[at] for at in axes)


def _peak_while_padding(body: Block, padded: Block) -> int:
    """The bytes of all inputs, and of the one that is being padded twice more: as it was, and on the host."""
    sizes = [(type_of(old).nbytes, type_of(new).nbytes) for old, new in zip(body.args, padded.args, strict=True)]
    return sum(new for _, new in sizes) + max([old + new for old, new in sizes if old != new], default=0)
