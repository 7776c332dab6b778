"""Changing a graph's parameters and results, and the types that follow from them."""

from collections.abc import Container, Sequence
from dataclasses import replace
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, BlockArgument, Operation, SSAValue

from lazyhlo.ir import ops
from lazyhlo.ir.errors import Error
from lazyhlo.ir.functions import GraphOp
from lazyhlo.ir.module import functions_of, graph_of
from lazyhlo.ir.names import path_name
from lazyhlo.ir.op import LazyOp, infer, region_type
from lazyhlo.ir.signature import ASSERTION_MARK, Port
from lazyhlo.ir.types import Tensor, types_of
from lazyhlo.ir.xdsl_adapter import name_of, operands_of, ops_of, position_of, set_name, set_type


def add_parameter(module: ModuleOp, type_: Tensor, name: str) -> SSAValue:
    """Give the graph a new last parameter."""
    graph = graph_of(module)
    before = graph.body.args, graph.returned
    value = graph.body.insert_arg(_tensor(type_).attr, len(graph.body.args))
    set_name(value, path_name(name))
    follow_ports(graph, *before)
    return value


def remove_parameter(value: SSAValue) -> None:
    """Remove a parameter that nothing reads any more."""
    graph = _graph_of_parameter(value)
    if value.first_use is not None:
        user = value.first_use.operation
        raise Error(f"the parameter {name_of(value) or ''} is still read by {user.name}", position_of(user))
    before = graph.body.args, graph.returned
    graph.body.erase_arg(value)  # type: ignore[arg-type]
    follow_ports(graph, *before)


def retype(value: SSAValue, type_: Tensor) -> None:
    """Change the type of a parameter. The types after it are inferred when the pass ends, or by `infer_types`."""
    _graph_of_parameter(value)
    set_type(value, _tensor(type_).attr)


def add_result(module: ModuleOp, value: SSAValue, name: str | None = None) -> None:
    """Give the graph a new last result. Only the assertions, which a caller never sees, stay behind it."""
    graph = graph_of(module)
    values, ports = list(graph.returned), list(graph.signature.results)
    place = sum(ASSERTION_MARK not in dict(port.extra) for port in ports)
    values.insert(place, value)
    ports.insert(place, Port(name=name))
    graph.terminator.operands = values
    graph.update_signature(results=tuple(ports))


def remove_result(module: ModuleOp, index: int) -> None:
    graph = graph_of(module)
    count = len(graph.returned)
    if not -count <= index < count:
        raise Error(f"there is no result {index}: the graph has {count}")
    kept = [place for place in range(count) if place != index % count]
    graph.terminator.operands = [graph.returned[place] for place in kept]
    _keep_results(graph, kept)


def follow_ports(graph: GraphOp, parameters: Sequence[SSAValue], results: Sequence[SSAValue]) -> None:
    """Bring the signature, which describes these values, in line with the values that the graph has now."""
    signature = graph.signature
    if len(signature.parameters) == len(parameters) != len(graph.body.args):
        ports = dict(zip(parameters, signature.parameters, strict=False))
        graph.update_signature(parameters=tuple(ports.get(value, Port()) for value in graph.body.args))
    if len(signature.results) == len(results) != len(graph.returned):
        places = {value: place for place, value in reversed(list(enumerate(results)))}
        _keep_results(graph, [places.pop(value, None) for value in graph.returned])


def _keep_results(graph: GraphOp, old_places: Sequence[int | None]) -> None:
    moved: dict[int | None, int] = {old: new for new, old in enumerate(old_places) if old is not None}
    signature = graph.signature
    graph.update_signature(
        parameters=tuple(
            replace(port, prefer=moved.get(port.prefer), alias=moved.get(port.alias)) for port in signature.parameters
        ),
        results=tuple(Port() if old is None else signature.results[old] for old in old_places),
    )


def infer_types(module: ModuleOp, stated: Container[Operation] = ()) -> None:
    """Derive every type again from the parameters', through loops and calls.

    The ops in `stated` keep the types that they were made with, unless that of an operand changes here.
    """
    functions, changed = functions_of(module), set[SSAValue]()

    def assign(values: Sequence[SSAValue], types: Sequence[Any]) -> None:
        for value, type_ in zip(values, types, strict=False):
            if value.type is not type_.attr:
                set_type(value, type_.attr)
                changed.add(value)

    def visit(block: Block) -> None:
        for op in ops_of(block):
            if not isinstance(op, LazyOp) or "attrs" not in op.properties:
                continue  # The verifier will say what is wrong with it.
            operands, regions = types_of(operands_of(op)), list(op.regions)
            if op.callee:
                if (name := getattr(op.attrs, op.callee)) not in functions:
                    continue
                regions = list(functions[name].regions)
            for region in regions:
                if op.callee or isinstance(op, ops.WhileOp):
                    assign(region.block.args, operands)
                if not op.callee or region not in visited:
                    visited.add(region)
                    visit(region.block)
            if op not in stated or not changed.isdisjoint(operands_of(op)):
                try:
                    assign(op.results, infer(op.attrs, operands, tuple(map(region_type, regions))) or ())
                except Error as error:
                    raise Error(error.message, position_of(op)) from None

    visited: set[Any] = set()
    visit(graph_of(module).body)


def _graph_of_parameter(value: SSAValue) -> GraphOp:
    graph = value.block.parent_op() if isinstance(value, BlockArgument) else None
    if not isinstance(graph, GraphOp):
        raise Error("this value is not a parameter of the graph; to change the type of another, convert it")
    return graph


def _tensor(type_: Tensor) -> Tensor:
    if not isinstance(type_, Tensor):
        raise Error(f'a type is written Tensor(shape, "bf16"), but this is a {type(type_).__name__}')
    return type_
