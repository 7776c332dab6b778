"""Reuse an input's buffer for an output, only when nobody can miss it.

    lazy.graph @main(%w: tensor<8xf32> {donatable}, %g: tensor<4xf32> {donatable}) sync = step
becomes
    lazy.graph @main(%w: tensor<8xf32> {donatable, alias = 0},
                     %g: tensor<4xf32> {donatable, unaliased = "no result has the type tensor<4xf32>"}) sync = step

A parameter is aliased only if
  1. aliasing is enabled,
  2. the graph is a step barrier,
  3. the parameter is donatable,
  4. it agrees with the result in shape, dtype and memory space, and
  5. neither is sharded, or both have the same known sharding.
`ir/aliasing.py` states 2 to 5. The program's own pairs come first, then each result takes the parameter that it
updates, and what is left is paired in order.
"""

from collections import Counter, defaultdict, deque
from dataclasses import dataclass, replace

from xdsl.dialects.builtin import ModuleOp

from lazyhlo.ir import ops
from lazyhlo.ir.aliasing import BufferKind, donation_conflict, kind_conflict
from lazyhlo.ir.module import graph_of
from lazyhlo.ir.partitioning import partition_count
from lazyhlo.ir.result_spaces import result_ports
from lazyhlo.ir.sharding import parse_sharding
from lazyhlo.ir.types import Type, types_of
from lazyhlo.passes.analysis.matching import cheapest_matching
from lazyhlo.passes.analysis.updates import updated_parameters
from lazyhlo.passes.framework.statistics import count, counting_into
from lazyhlo.passes.framework.typed_pass import TypedPass


@dataclass(frozen=True)
class AliasBuffers(TypedPass):
    """Reuse each donated input's buffer for the output that updates it, or say why not."""

    name = "alias-buffers"
    enabled: bool = True

    def apply_typed(self, op: ModuleOp) -> None:
        graph = graph_of(op)
        signature = graph.signature
        refusals = [
            donation_conflict(signature.sync, port) if self.enabled else "aliasing is disabled"
            for port in signature.parameters
        ]
        pairing = _Pairing(op, donors=[index for index, refusal in enumerate(refusals) if refusal is None])
        if pairing.donors:
            pairing.pair_as_written()
            pairing.pair_updates()
            pairing.pair_the_rest()
        parameters = []
        for index, port in enumerate(signature.parameters):
            alias = pairing.result_of.get(index)
            reason = (refusals[index] or pairing.explain(index)) if port.donatable and alias is None else None
            parameters.append(
                replace(port, prefer=port.prefer if alias is None else None, alias=alias, unaliased=reason)
            )
        graph.update_signature(parameters=tuple(parameters), results=tuple(pairing.result_ports))
        count("parameters aliased", len(pairing.result_of))
        count("donors left unpaired", sum(port.unaliased is not None for port in parameters))


def expected_aliases(module: ModuleOp) -> dict[int, int]:
    """The result that reuses each of some parameters, as this pass has decided or will. The module stays as it is."""
    graph = graph_of(module)
    signature = graph.signature
    if any(port.donatable and port.alias is None and port.unaliased is None for port in signature.parameters):
        with counting_into(Counter()):
            AliasBuffers().apply_typed(module)
    ports, graph.signature = graph.signature.parameters, signature
    return {index: port.alias for index, port in enumerate(ports) if port.alias is not None}


class _Pairing:
    def __init__(self, module: ModuleOp, donors: list[int]) -> None:
        graph = graph_of(module)
        self.module, self.donors = module, donors
        self.parameter_ports, self.result_ports = graph.signature.parameters, list(result_ports(graph))
        self.parameters = list(map(BufferKind.of, types_of(graph.body.args), self.parameter_ports))
        # A result whose sharding nothing states is the partitioner's to choose, so it can be given the parameter's.
        self.undecided: set[int] = set()
        if donors and partition_count(module) > 1:
            for index, (value, port) in enumerate(zip(graph.returned, self.result_ports, strict=True)):
                if port.sharding is None and isinstance(value.owner, ops.ShardingConstraintOp):
                    self.result_ports[index] = replace(port, sharding=value.owner.attrs.sharding)
                elif port.sharding is None:
                    self.undecided.add(index)
        self.results = list(map(BufferKind.of, types_of(graph.returned), self.result_ports))
        self.result_of: dict[int, int] = {}
        self.parameter_of: dict[int, int] = {}
        self.nearest_result: dict[int, int] = {}
        self.result_of_type: dict[Type, int] = {}

    def conflict(self, parameter: int, result: int) -> str | None:
        wanted, kind = self.parameters[parameter], self.results[result]
        if result in self.undecided and parse_sharding(wanted.sharding):
            kind = kind._replace(sharding=wanted.sharding)
        return kind_conflict(wanted, kind, result)

    def is_possible(self, parameter: int, result: int) -> bool:
        is_free = parameter not in self.result_of and result not in self.parameter_of
        return is_free and self.conflict(parameter, result) is None

    def pair(self, parameter: int, result: int) -> None:
        self.result_of[parameter], self.parameter_of[result] = result, parameter
        if result in self.undecided:
            sharding = self.parameter_ports[parameter].sharding
            self.result_ports[result] = replace(self.result_ports[result], sharding=sharding)

    def pair_as_written(self) -> None:
        for parameter in self.donors:
            port = self.parameter_ports[parameter]
            result = port.prefer if port.alias is None else port.alias
            if result is not None and self.is_possible(parameter, result):
                self.pair(parameter, result)

    def pair_updates(self) -> None:
        costs: dict[tuple[int, int], int] = {}
        unpaired = [parameter for parameter in self.donors if parameter not in self.result_of]
        for result, sources in enumerate(updated_parameters(self.module, unpaired) if unpaired else []):
            for parameter, distance in sources.items():
                if self.parameters[parameter].type is self.results[result].type:
                    self.nearest_result.setdefault(parameter, result)
                if self.is_possible(parameter, result):
                    # State usually comes out in the order it went in, which settles `g + w`.
                    costs[parameter, result] = 2 * distance + (0 if parameter == result else 3)
        for parameter, result in cheapest_matching(costs):
            self.pair(parameter, result)

    def pair_the_rest(self) -> None:
        free: dict[BufferKind, deque[int]] = defaultdict(deque)
        for result, kind in enumerate(self.results):
            if result not in self.parameter_of and result not in self.undecided:
                free[kind].append(result)
        for parameter in self.donors:
            candidates = free[self.parameters[parameter]]
            if candidates and self.is_possible(parameter, candidates[0]):
                self.pair(parameter, candidates.popleft())
        for result, kind in enumerate(self.results):
            if result not in self.parameter_of or kind.type not in self.result_of_type:
                self.result_of_type[kind.type] = result

    def explain(self, parameter: int) -> str:
        type_ = self.parameters[parameter].type
        if type_ not in self.result_of_type:
            return f"no result has the type {type_}"
        for result in (self.nearest_result.get(parameter), self.result_of_type[type_]):
            if result is not None and result not in self.parameter_of:
                return self.conflict(parameter, result) or f"the sharding of result {result} is not known"
        return f"every result of type {type_} reuses another parameter"
