"""When a parameter and a result can share a buffer. `alias-buffers` follows these rules and the verifier holds them."""

import re
from typing import NamedTuple

from lazyhlo.ir.errors import Error, plural
from lazyhlo.ir.functions import GraphOp
from lazyhlo.ir.result_spaces import result_ports
from lazyhlo.ir.sharding import parse_sharding
from lazyhlo.ir.signature import DEVICE, Port
from lazyhlo.ir.types import TOKEN, FunctionType, Tensor, Type
from lazyhlo.ir.xdsl_adapter import position_of


class BufferKind(NamedTuple):
    """All that two buffers must agree in for one to stand in for the other."""

    type: Type
    memory: str
    sharding: str | None

    @staticmethod
    def of(type_: Type, port: Port) -> "BufferKind":
        sharding = parse_sharding(port.sharding)
        is_whole = port.sharding == '"{replicated}"' or (sharding is not None and sharding.is_replicated)
        return BufferKind(type_, port.memory or DEVICE, None if is_whole else port.sharding)

    @property
    def is_known(self) -> bool:
        """Whether its shards are settled, and not left to the partitioner."""
        sharding = parse_sharding(self.sharding)
        return not sharding.is_open if sharding else not re.search(r"\?|unknown", self.sharding or "")


def kind_conflict(parameter: BufferKind, result: BufferKind, index: int) -> str | None:
    """Why result `index` cannot live in the parameter's buffer, or None if it can."""
    if parameter.type is not result.type or parameter.type is TOKEN:
        return f"result {index} is {result.type}, not a buffer of type {parameter.type}"
    if parameter.memory != result.memory:
        return f"result {index} is in the memory space {result.memory}, the parameter in {parameter.memory}"
    if parameter.sharding != result.sharding:
        shardings = [kind.sharding or "replicated" for kind in (result, parameter)]
        return f"result {index} has the sharding {shardings[0]}, the parameter {shardings[1]}"
    if not parameter.is_known:
        return f"the sharding {parameter.sharding} leaves its shards open"
    return None


def donation_conflict(sync: str, parameter: Port) -> str | None:
    """Why someone could miss the parameter's buffer, or None if nobody can."""
    if sync != "step":
        return "the graph is a read, not a step barrier, so pending values may still need the input"
    if not parameter.donatable:
        return "the parameter is not donatable"
    return None


def check_signature(graph: GraphOp, type_: FunctionType) -> None:
    signature, position = graph.signature, position_of(graph)
    for noun, ports, types in (
        ("parameter", signature.parameters, type_.inputs),
        ("result", signature.results, type_.outputs),
    ):
        if len(ports) != len(types):
            raise Error(f"the signature lists {plural(len(ports), noun)}, but the graph has {len(types)}", position)
        for index, port_type in enumerate(types):
            if not isinstance(port_type, Tensor) and port_type is not TOKEN:
                raise Error(f"{noun} {index} is {port_type}, but must be a tensor of static shape", position)
    for index, port in enumerate(signature.results):
        if port.donatable or port.alias is not None or port.prefer is not None:
            raise Error(f"result {index} has an attribute that only a parameter can have", position)
    taken: dict[int, int] = {}
    results = result_ports(graph)
    for index, port in enumerate(signature.parameters):
        for target in (port.prefer, port.alias):
            if target is not None and not 0 <= target < len(signature.results):
                count = plural(len(signature.results), "result")
                raise Error(f"parameter {index} is paired with result {target}, but the graph has {count}", position)
        if port.alias is None:
            continue
        result = BufferKind.of(type_.outputs[port.alias], results[port.alias])
        conflict = donation_conflict(signature.sync, port)
        conflict = conflict or kind_conflict(BufferKind.of(type_.inputs[index], port), result, port.alias)
        if taken.setdefault(port.alias, index) != index:
            conflict = f"parameter {taken[port.alias]} has the same alias"
        if conflict:
            raise Error(f"the alias of parameter {index} with result {port.alias} is unsafe: {conflict}", position)
