"""What a caller must know of a compiled program: the type, space and sharding of each parameter and result."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from lazyhlo.ir.module import graph_of
from lazyhlo.ir.partitioning import meshes_of, partition_count
from lazyhlo.ir.result_spaces import result_ports
from lazyhlo.ir.sharding import Mesh, parse_sharding
from lazyhlo.ir.signature import DEVICE, Port
from lazyhlo.ir.text.syntax import read_entries, split_list
from lazyhlo.ir.types import Tensor, Type, parse_type, types_of
from lazyhlo.runtime import jax_adapter
from lazyhlo.runtime.assertions import count_plain_results
from lazyhlo.runtime.meshes import to_jax_mesh, to_named_sharding

# As in JAX, a token travels as an empty array.
_TOKEN_BUFFER = Tensor((0,), "i1")


@dataclass(frozen=True)
class Interface:
    parameter_types: tuple[Tensor, ...]
    parameters: tuple[Port, ...]
    result_types: tuple[Tensor, ...]
    results: tuple[Port, ...]
    tupled: bool
    meshes: tuple[tuple[str, Mesh], ...]
    device_count: int
    assertions: tuple[Port, ...]
    """Further results, which the executable checks instead of returning them."""

    @staticmethod
    def of(module: ModuleOp) -> Interface:
        """Types must have been inferred."""
        graph = graph_of(module)
        types, ports = types_of(graph.returned), result_ports(graph)
        count = count_plain_results(ports, types)
        return Interface(
            _buffer_types(types_of(graph.body.args)),
            graph.signature.parameters,
            _buffer_types(types[:count]),
            ports[:count],
            graph.signature.tupled,
            tuple(meshes_of(module).items()),
            partition_count(module),
            ports[count:],
        )

    def to_json(self) -> dict[str, Any]:
        lists = ("parameter_types", "parameters", "result_types", "results", "assertions")
        texts = {name: [str(item).strip() for item in getattr(self, name)] for name in lists}
        return vars(self) | texts | {"meshes": {name: str(mesh) for name, mesh in self.meshes}}

    @staticmethod
    def from_json(data: dict[str, Any]) -> Interface:
        texts = {*data["parameters"], *data["results"], *data["assertions"]}
        ports = {text: Port.read(read_entries(split_list(text or "{}", "{"))) for text in texts}
        return Interface(
            _buffer_types([parse_type(text) for text in data["parameter_types"]]),
            tuple(ports[text] for text in data["parameters"]),
            _buffer_types([parse_type(text) for text in data["result_types"]]),
            tuple(ports[text] for text in data["results"]),
            data["tupled"],
            tuple((name, Mesh.parse(text)) for name, text in data["meshes"].items()),
            data["device_count"],
            tuple(ports[text] for text in data["assertions"]),
        )

    def free_results(self) -> list[bool]:
        """Whether the partitioner may choose each result's sharding. An aliased one must keep its parameter's."""
        aliased = {port.alias for port in self.parameters}
        ports = self.results + self.assertions
        shardings = [parse_sharding(port.sharding) for port in ports]
        return [
            index not in aliased and (sharding.is_open if sharding else port.sharding is None)
            for index, (port, sharding) in enumerate(zip(ports, shardings, strict=True))
        ]

    def jax_shardings(self, ports: Sequence[Port], devices: Sequence[Any], reported: Any) -> list[Any]:
        """`reported` is what the executable says about these ports. It settles all that is not stated plainly."""
        if len(devices) == 1:
            return [jax_adapter.single_device_sharding(devices[0], port.memory or DEVICE) for port in ports]
        # XLA takes shards by position, not by device, so a JAX mesh must list the devices in the executable's order.
        in_order = [(name, mesh) for name, mesh in self.meshes if mesh.size == len(devices) and not mesh.device_ids]
        meshes = {name: to_jax_mesh(mesh, devices) for name, mesh in in_order}
        first_mesh = next(iter(meshes.values()), None)
        compiled = jax_adapter.compiled_shardings(reported)
        shardings = []
        for index, port in enumerate(ports):
            stated, space = parse_sharding(port.sharding), port.memory or DEVICE
            if stated and stated.is_plain and not stated.is_open and stated.mesh in meshes:
                shardings.append(to_named_sharding(stated, meshes[stated.mesh], space))
            else:
                hlo = compiled[index] if len(compiled) == len(ports) else compiled[0]
                shardings.append(jax_adapter.sharding_from_hlo(hlo, first_mesh, devices, space))
        # Equal shardings become one object, so that a result is recognised as an argument by identity.
        return [_SHARED.setdefault(sharding, sharding) for sharding in shardings]


_SHARED: dict[Any, Any] = {}


def _buffer_types(types: Sequence[Type]) -> tuple[Tensor, ...]:
    return tuple([type_ if isinstance(type_, Tensor) else _TOKEN_BUFFER for type_ in types])
