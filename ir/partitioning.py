"""The meshes of a module, and the check that its shardings fit them."""

import math
import re

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from lazyhlo.ir.errors import Error
from lazyhlo.ir.functions import GraphOp
from lazyhlo.ir.module import graph_of, module_attributes, walk
from lazyhlo.ir.op import LazyOp
from lazyhlo.ir.ops.sharding import MeshOp, ShardingConstraintOp
from lazyhlo.ir.sharding import Mesh, Sharding, parse_sharding, shard_counts
from lazyhlo.ir.text.syntax import quote
from lazyhlo.ir.types import FunctionType, Tensor, type_of
from lazyhlo.ir.xdsl_adapter import operands_of, ops_of, position_of

_GSPMD_TILES = re.compile(r"devices=\[([0-9,]+)\]")


def meshes_of(module: ModuleOp) -> dict[str, Mesh]:
    meshes: dict[str, Mesh] = {}
    for op in ops_of(module.body.block):
        if isinstance(op, MeshOp):
            if op.attrs.sym_name in meshes:
                raise Error(f"the mesh @{op.attrs.sym_name} is defined twice", position_of(op))
            meshes[op.attrs.sym_name] = op.attrs.mesh
    return meshes


def module_count(module: ModuleOp, name: str) -> int:
    """Read a count from a module attribute such as `mhlo.num_replicas`."""
    match = re.match("[0-9]{1,9}", dict(module_attributes(module)).get(name, ""))
    return int(match[0]) if match else 1


def partition_count(module: ModuleOp) -> int:
    """The number of devices that the program runs on."""
    signature = graph_of(module).signature
    counts = [module_count(module, "mhlo.num_partitions"), *(mesh.size for mesh in meshes_of(module).values())]
    for text in {port.sharding for port in (*signature.parameters, *signature.results) if port.sharding}:
        if tiles := _GSPMD_TILES.search(text):
            counts.append(math.prod(map(int, re.findall("[0-9]+", tiles[1]))))
    return max(1, *counts)


def check_shardings(module: ModuleOp, graph: GraphOp, type_: FunctionType) -> None:
    meshes = meshes_of(module)
    grids = {mesh.size: name for name, mesh in meshes.items() if mesh.axes}
    if len(grids) > 1:
        sizes = " and ".join(f"@{name} has {size}" for size, name in grids.items())
        raise Error(f"the meshes differ in their number of devices: {sizes}", position_of(graph))
    signature = graph.signature
    for noun, ports, types in zip(
        ("parameter", "result"), (signature.parameters, signature.results), type_, strict=True
    ):
        for index, port in enumerate(ports):
            if port.sharding and (sharding := parse_sharding(port.sharding)) and isinstance(of := types[index], Tensor):
                try:
                    _check_even(sharding, meshes, of)
                except Error as error:
                    raise Error(f"{noun} {index}: {error.message}", position_of(graph)) from None
    if meshes:
        ports = signature.parameters
        _check_ops(module, meshes, {arg: parse_sharding(ports[arg.index].sharding) for arg in graph.body.args})


def _check_even(sharding: Sharding, meshes: dict[str, Mesh], type_: Tensor) -> None:
    for dimension, (size, parts) in enumerate(zip(type_.shape, shard_counts(sharding, meshes, type_), strict=True)):
        if size % parts:
            axes = " and ".join(map(quote, sharding.dimensions[dimension]))
            raise Error(f"the axis {axes} of size {parts} does not divide dimension {dimension} of {type_}")


def _check_ops(module: ModuleOp, meshes: dict[str, Mesh], stated: dict[SSAValue, Sharding | None]) -> None:
    for op in walk(module):
        if isinstance(op, ShardingConstraintOp):
            stated[op.result] = sharding = parse_sharding(op.attrs.sharding)
            if sharding and isinstance(type_ := type_of(op.result), Tensor):
                try:
                    shard_counts(sharding, meshes, type_)
                except Error as error:
                    raise Error(f"{op.name}: {error.message}", position_of(op)) from None
        elif isinstance(op, LazyOp) and not op.takes_any_type:
            split = [stated.get(operand) for operand in operands_of(op)]
            used = {meshes.get(s.mesh): s.mesh for s in split if s and any(s.dimensions)}
            if len(used) > 1:
                names = " and ".join(f"@{name}" for name in used.values())
                raise Error(f"{op.name} has operands on different meshes, {names}; reshard one", position_of(op))
