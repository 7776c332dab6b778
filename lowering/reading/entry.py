"""Turning the entry function of an imported module into the graph: flat parameters, donation, spaces and shardings."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Block, Operation, SSAValue

from lazyhlo.ir import ops
from lazyhlo.ir.errors import Error, Position
from lazyhlo.ir.fields import Int, Ints
from lazyhlo.ir.functions import FuncOp, GraphOp
from lazyhlo.ir.module import Module, walk
from lazyhlo.ir.names import result_name
from lazyhlo.ir.signature import Port, Signature
from lazyhlo.ir.text.syntax import quote, read_entries, split_list, unquote
from lazyhlo.ir.types import Foreign, Tuple, Type, type_of, types_of
from lazyhlo.ir.xdsl_adapter import erase_op, operands_of, position_at, scope_at, set_name, with_scope
from lazyhlo.lowering.emitter import TUPLED_MARK

# These name things, or choose layouts. A caller's arrays have the default layout, and the values are the same.
_DROPPED = re.compile(r"jax\.|[^.]*\Z|mhlo\.(layout_mode|xla_entry_computation_|cross_program_prefetches)")
_DEFAULTS = {
    ("mhlo.num_partitions", "1 : i32"),
    ("mhlo.num_replicas", "1 : i32"),
    ("mhlo.is_dynamic", "false"),
    ("mhlo.use_auto_spmd_partitioning", "false"),
}
_DIMENSIONS = re.compile(r"tensor<((?:[0-9?*]+x)*)")
Path = tuple[int, ...]


class ImportedFunction(NamedTuple):
    name: str
    body: Block
    attributes: dict[str, str]
    location: LocationAttr


class DynamicShapeError(Error):
    """The program needs the shapes of its inputs. `parameters` are the types as it declares them."""

    parameters: tuple[Type, ...]


def assemble_module(
    functions: list[ImportedFunction], others: list[Operation], attributes: dict[str, str], position: Position | None
) -> Module:
    entry = _choose_entry(functions, position)
    try:
        graph = _build_graph(entry, attributes)
    except Error as error:
        error.position = error.position or position_at(entry.location)
        raise
    callees = [FuncOp.build(name, body, location) for name, body, _, location in functions if name != entry.name]
    for function in callees:
        _forget_first_call(function)
    kept = [item for item in attributes.items() if item not in _DEFAULTS and not _DROPPED.match(item[0])]
    return Module.of([*others, graph, *callees], kept)


def _forget_first_call(function: FuncOp) -> None:
    """JAX gives a function, and those of its ops that have no location, the location of its first call."""
    for argument in function.body.args:
        set_name(argument, None)
    if scope_at(first_call := function.location):
        function.location = with_scope(first_call, "")
        for op in walk(function):
            if op.location == first_call:
                op.location = function.location


def _choose_entry(functions: list[ImportedFunction], position: Position | None) -> ImportedFunction:
    if not functions:
        raise Error("the program has no function", position)
    for function in functions:
        if function.name == "main":
            return function
    called = {op.attrs.callee for function in functions for op in function.body.walk() if isinstance(op, ops.CallOp)}
    public = [function for function in functions if function.attributes.get("sym_visibility") != '"private"']
    roots = [function for function in public or functions if function.name not in called]
    if len(roots) == 1:
        return roots[0]
    names = ", ".join(f"@{function.name}" for function in (roots or functions)[:8])
    raise Error(f"the entry could be any of {names}; name one of them @main, or make the others private", position)


def _build_graph(entry: ImportedFunction, module_attributes: dict[str, str]) -> GraphOp:
    body = entry.body
    parameter_types = types_of(body.args)
    result_types = types_of(operands_of(body.last_op)) if body.last_op else ()
    parameters = _flat_ports(parameter_types, entry.attributes.get("arg_attrs"))
    results = _flat_ports(result_types, entry.attributes.get("res_attrs"))
    body = _with_flat_parameters(body, entry.location)
    _flatten_results(body)
    graph = GraphOp.build(entry.name, body, entry.location)
    _refuse_dynamic(types_of(body.args), types_of(graph.returned))
    if aliases := module_attributes.pop("mhlo.input_output_alias", None):
        _apply_module_aliases(aliases, parameters, list(results), is_single_result=len(result_types) == 1)
    takes_tuple = len(parameter_types) == 1 and isinstance(parameter_types[0], Tuple)
    tupled = module_attributes.pop(TUPLED_MARK, "false") != "false" or takes_tuple
    sync = "step" if any(port.donatable for port in parameters.values()) else "read"
    graph.signature = Signature(tuple(parameters.values()), tuple(results.values()), sync, tupled)
    return graph


def _flat_ports(types: Sequence[Type], attribute_list: str | None) -> dict[Path, Port]:
    """The port of each tensor in `types`, by its index and its path through tuples."""
    dictionaries = split_list(attribute_list) if attribute_list else ["{}"] * len(types)
    known = {text: _read_port(read_entries(split_list(text, "{"))) for text in dict.fromkeys(dictionaries)}
    ports: dict[Path, Port] = {}
    for index, (type_, dictionary) in enumerate(zip(types, dictionaries, strict=True)):
        port = known[dictionary]
        if port.sharding is None and not isinstance(type_, Tuple):
            ports[index,] = port
            continue
        paths = [path for path, _ in _leaves(type_, (index,))]
        shardings = [port.sharding] * len(paths)
        if port.sharding and port.sharding.startswith('"{{'):
            shardings = [quote(text) for text in split_list(unquote(port.sharding), "{")]
        if len(shardings) != len(paths):
            raise Error(f"the sharding {port.sharding} does not have one entry for each tensor of {type_}")
        ports |= {path: replace(port, sharding=sharding) for path, sharding in zip(paths, shardings, strict=True)}
    return ports


def _leaves(type_: Type, path: Path) -> Iterator[tuple[Path, Type]]:
    if isinstance(type_, Tuple):
        for index, element in enumerate(type_.elements):
            yield from _leaves(element, (*path, index))
    else:
        yield path, type_


def _read_port(texts: dict[str, str]) -> Port:
    entries = {}
    if name := result_name(unquote(texts.pop("jax.result_info", '""'))):
        entries["name"] = quote(name)
    if texts.pop("jax.buffer_donor", "false") != "false":
        entries["donatable"] = ""
    if "tf.aliasing_output" in texts:
        entries |= {"donatable": "", "prefer": texts.pop("tf.aliasing_output").partition(" : ")[0]}
    if "mhlo.memory_kind" in texts:
        entries["memory"] = unquote(texts.pop("mhlo.memory_kind"))
    for name in ("mhlo.sharding", "sdy.sharding"):
        if name in texts:
            entries["sharding"] = texts.pop(name)
    return Port.read(entries | {name: text for name, text in texts.items() if not _DROPPED.match(name)})


def _apply_module_aliases(text: str, parameters: dict[Path, Port], results: list[Path], is_single_result: bool) -> None:
    result_index = {path[1:] if is_single_result else path: index for index, path in enumerate(results)}
    for item in split_list(text):
        pair = read_entries(split_list(item, "{"))
        source = read_entries(split_list(pair.get("alias", "{}"), "{"))
        inner = Ints("").from_mlir(source.get("parameter_index", ""))
        output = Ints("").from_mlir(pair.get("output_index", ""))
        path = (Int("").from_mlir(source.get("parameter_number", "0")), *inner)
        # XLA numbers flat parameters as the elements of one tuple when it is to tuple them itself.
        path = path if path in parameters or path[0] else inner
        if path not in parameters or output not in result_index:
            raise Error(f"mhlo.input_output_alias names a parameter or result that does not exist: {item}")
        parameters[path] = replace(parameters[path], donatable=True, prefer=result_index[output])


def _with_flat_parameters(body: Block, location: LocationAttr) -> Block:
    types = types_of(body.args)
    if not any(isinstance(type_, Tuple) for type_ in types):
        return body
    flat = Block(arg_types=[leaf.attr for type_ in types for _, leaf in _leaves(type_, ())])
    arguments = iter(flat.args)

    def rebuild(type_: Type) -> SSAValue:
        if not isinstance(type_, Tuple):
            return next(arguments)
        packed = ops.TupleOp.build(*map(rebuild, type_.elements), location=location)
        flat.add_op(packed)
        return packed.result

    for argument, type_ in zip(body.args, types, strict=True):
        argument.replace_all_uses_with(rebuild(type_))
    flat.add_ops([body.detach_op(op) for op in list(body.ops)])
    return flat


def _flatten_results(body: Block) -> None:
    terminator = body.last_op
    assert terminator is not None

    def leaves(value: SSAValue) -> Iterator[SSAValue]:
        type_ = type_of(value)
        if not isinstance(type_, Tuple):
            yield value
        elif isinstance(value.owner, ops.TupleOp):
            for element in operands_of(value.owner):
                yield from leaves(element)
        else:
            for index in range(len(type_.elements)):
                element_op = ops.GetTupleElementOp.build(value, index=index, location=terminator.location)
                body.insert_op_before(element_op, terminator)
                yield from leaves(element_op.result)

    returned = operands_of(terminator)
    terminator.operands = [leaf for value in returned for leaf in leaves(value)]
    for value in set(returned):
        if isinstance(value.owner, ops.TupleOp) and value.first_use is None:
            erase_op(value.owner)


def _refuse_dynamic(parameters: tuple[Type, ...], results: tuple[Type, ...]) -> None:
    for noun, types in (("parameter", parameters), ("result", results)):
        for index, type_ in enumerate(types):
            sizes = dimension_texts(type_)
            if isinstance(type_, Foreign) and ("?" in sizes or "*" in sizes):
                what = "the rank" if "*" in sizes else f"dimension {sizes.index('?')}"
                error = DynamicShapeError(
                    f"{what} of {noun} {index}, {type_}, is dynamic; "
                    "give the inputs (--inputs, or input_shapes=) so that the program can be specialised to them"
                )
                error.parameters = parameters
                raise error


def dimension_texts(type_: Type) -> list[str]:
    match = _DIMENSIONS.match(type_.text)
    return match[1].split("x")[:-1] if match else []
