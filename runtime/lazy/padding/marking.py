"""Saying in a step's graph which of its numbers change, with `lazy.bound` and `lazy.vary`."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from lazyhlo.ir import ops
from lazyhlo.ir.module import graph_of, walk
from lazyhlo.ir.op import LazyOp, tensor_of
from lazyhlo.ir.outline import Place, places_of
from lazyhlo.ir.signature import Port
from lazyhlo.ir.types import Tensor, type_of, types_of
from lazyhlo.passes.framework.building import Build
from lazyhlo.passes.framework.matching import users_of
from lazyhlo.passes.framework.target import TargetDescription
from lazyhlo.runtime.lazy.assembly import Boundary
from lazyhlo.runtime.lazy.padding.buckets import HOST_BYTES_PER_SECOND, Bounds, Workload
from lazyhlo.runtime.lazy.padding.guessing import Dimension
from lazyhlo.runtime.lazy.padding.variables import FIXED, Variables
from lazyhlo.runtime.lazy.splicing import Splicer

_FREE = (ops.ReturnOp, ops.BroadcastInDimOp, ops.ConstantOp, ops.IotaOp, ops.ReshapeOp)


def places_in_step(module: ModuleOp, boundary: Boundary, splicer: Splicer, counts: Sequence[int]) -> list[Place | None]:
    """Where each number of a step stands in its graph. `counts` says how many each node has.

    Those of the functions that stand beside the graph have no place.
    """
    arguments = dict(zip(boundary.buffers, graph_of(module).body.args, strict=False))
    places: list[Place | None] = []
    for node, count in enumerate(counts):
        operands, copies = splicer.spliced.get(node) or ([arguments[node]] if node in arguments else [], [])
        own = [Place(x, None, at, n) for x in operands for at, n in enumerate(tensor_of(x).shape) if n > 1]
        own += places_of(op for top in copies for op in (top, *walk(top)))
        places += [*own, *[None] * count][:count]
    return places


class Marking:
    """The variables of a step, found in its graph."""

    def __init__(self, module: ModuleOp, places: Sequence[Place | None], variables: Variables) -> None:
        self.graph, self.variables = graph_of(module), variables
        self.dimensions: dict[SSAValue, dict[int, int]] = defaultdict(dict)
        """For each value, the variable of each dimension that has one."""
        self.attributes: list[tuple[Place, int]] = []
        self.unreachable: set[int] = set()
        for place, label in zip(places, variables.labels.tolist(), strict=True):
            if label == FIXED:
                continue
            if place is None:
                self.unreachable.add(label)
            elif place.attribute is None:
                self.dimensions[place.owner][place.position] = label
            else:
                self.attributes.append((place, label))
        every = walk(self.graph)
        self.op_count = len(every)
        self.ops = [op for op in every if not self.dimensions.keys().isdisjoint((*op.operands, *op.results))]

    @property
    def moves_a_box(self) -> bool:
        """Whether a variable is the place at which an op reads or writes a part of a tensor."""
        owners = [place.owner for place, _ in self.attributes]
        users = [user for op in owners if isinstance(op, ops.ConstantOp) for user in users_of(op.result)]
        return any(isinstance(op, ops.SliceOp | ops.DynamicUpdateSliceOp) for op in (*owners, *users))

    def workload(self, target: TargetDescription) -> Workload:
        work = Workload(self.variables.histories(), self.op_count)
        work.dimensions = {label for labels in self.dimensions.values() for label in labels.values()}
        for found, side in ((work.given, self.graph.body.args), (work.returned, self.graph.returned)):
            found.update(label for value in side for label in self.dimensions.get(value, {}).values())

        def add(seconds: float, dimensions: Iterable[Dimension]) -> None:
            """Count a time that is in proportion to these dimensions."""
            known = [(value, at) for value, at in dimensions if at in self.dimensions.get(value, ())]
            term = tuple(sorted(self.dimensions[value][at] for value, at in known))
            work.terms[term] += seconds / math.prod(tensor_of(value).shape[at] for value, at in known)

        def add_bytes(value: SSAValue, bytes_per_second: float) -> None:
            add(tensor_of(value).nbytes / bytes_per_second, _every_dimension(value))

        for op in self.ops:
            values = [each for each in (*op.results, *op.operands) if each in self.dimensions]
            if values and not isinstance(op, _FREE):
                flops = op.flops(types_of(op.operands), op.attrs, types_of(op.results))
                value = max(values, key=lambda each: len(self.dimensions[each]))
                add_bytes(value, target.bytes_per_second)
                add(flops / target.flops_per_second, _dimensions_of_product(op) or _every_dimension(value))
        # Inputs and results take memory, and go through the host, unless they grow in place.
        ports = [each for each in (*self.graph.body.args, *self.graph.returned) if each in self.dimensions]
        growing = work.growing()
        for port in ports:
            if growing.isdisjoint(self.dimensions[port].values()):
                add_bytes(port, HOST_BYTES_PER_SECOND)
            elif isinstance(port.owner, _FREE):
                add_bytes(port, target.bytes_per_second)
        return work

    def mark(self, bounds: Bounds, sharding: str | None) -> list[SSAValue]:
        """Give the graph a last parameter that holds the variables, and say where they stand. Give their scalars."""
        graph, first = self.graph, self.graph.body.first_op
        assert isinstance(first, LazyOp)
        vector = graph.body.insert_arg(Tensor([len(bounds)], "i64").attr, len(graph.body.args))
        graph.signature = replace(graph.signature, parameters=(*graph.signature.parameters, Port(sharding=sharding)))
        build = Build(first)
        scalars = [build.reshape(build.slice(vector, {0: range(at, at + 1)}), ()) for at in range(len(bounds))]

        def bound(build: Build, value: SSAValue) -> None:
            labels = self.dimensions.get(value, {})
            sizes, limits = ([each[label] for label in labels.values()] for each in (scalars, bounds))
            build.op(ops.BoundOp, value, *sizes, dimensions=[*labels], bounds=limits)  # type: ignore[arg-type]

        for argument in filter(self.dimensions.__contains__, graph.body.args):
            bound(build, argument)
        for op in self.ops:
            # An elementwise op has the sizes of its operands. Of any other, a fixed result must be stated too.
            if not isinstance(op, ops.ElementwiseOp):
                for result in [each for each in op.results if isinstance(type_of(each), Tensor)]:
                    bound(build.before(op.next_op), result)
        for (op, attribute, element, _), label in self.attributes:
            build.before(op.next_op).op(ops.VaryOp, op.results[0], scalars[label], attribute=attribute, element=element)
        return scalars


def _every_dimension(value: SSAValue) -> list[Dimension]:
    return [(value, at) for at in range(tensor_of(value).rank)]


def _dimensions_of_product(op: LazyOp) -> list[Dimension]:
    """Those of a product's result and those that it sums over, which no one of its tensors has all of."""
    if isinstance(op, ops.DotGeneralOp):
        summed = [(op.operands[0], at) for at in op.lhs_contracting_dimensions]
    elif isinstance(op, ops.ConvolutionOp):
        summed = [(op.operands[1], at) for at, label in enumerate(op.dimension_numbers[1]) if label != "o"]
    else:
        return []
    return [*_every_dimension(op.results[0]), *summed]
