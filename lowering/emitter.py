"""Lazy to StableHLO: the `lower-to-stablehlo` step. It writes text, which is seven times cheaper than building ops."""

from collections.abc import Hashable
from itertools import count

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, SSAValue

from lazyhlo.ir import ops
from lazyhlo.ir.attrs import Attrs
from lazyhlo.ir.decomposition import decomposed
from lazyhlo.ir.errors import Error, Position
from lazyhlo.ir.functions import FunctionOp, GraphOp
from lazyhlo.ir.module import graph_of, module_attributes
from lazyhlo.ir.op import LazyOp
from lazyhlo.ir.result_spaces import result_ports
from lazyhlo.ir.sharding import SHARDY_PREFIX
from lazyhlo.ir.signature import DEVICE, Port
from lazyhlo.ir.text.printer import show_location
from lazyhlo.ir.text.syntax import quote, show_entries, show_name
from lazyhlo.ir.types import Type, show_types, type_of, types_of
from lazyhlo.ir.verifier import verify
from lazyhlo.ir.xdsl_adapter import name_of, operands_of, ops_of, paused_gc, position_of, scope_at
from lazyhlo.lowering import attributes

# jaxlib keeps aliases, spaces and shardings only for a flat @main that it tuples itself, so the text just says so.
TUPLED_MARK = "lazy.tupled"


def lower(module: ModuleOp, *, locations: bool = False) -> str:
    """Verify `module`, fill in its missing types, and give it as StableHLO text."""
    with paused_gc():
        verify(module, assign_types=True)
        entries = [*module_attributes(module)]
        if graph_of(module).signature.tupled:
            entries.append((TUPLED_MARK, "true"))
        emitter = _Emitter(locations)
        emitter.lines.append(f"module @lazyhlo{' attributes' if entries else ''}{show_entries(entries)} {{")
        for op in ops_of(module.body.block):
            if isinstance(op, FunctionOp):
                emitter.write_function(op)
            else:
                emitter.write_op(op, "  ")
        return "\n".join([*emitter.lines, "}", ""])


class _Emitter:
    def __init__(self, locations: bool) -> None:
        self.locations = locations
        self.lines: list[str] = []
        self.names: dict[SSAValue, str] = {}
        self.numbers = count()
        self.texts: dict[Hashable, tuple[str, str]] = {}

    def write_function(self, function: FunctionOp) -> None:
        self.names, self.numbers = {}, count()
        parameters = []
        for index, argument in enumerate(function.body.args):
            self.names[argument] = f"%arg{index}"
            parameters.append(f"%arg{index}: {type_of(argument)}")
        results = [type_.text for type_ in types_of(function.returned)]
        head = f"private @{show_name(function.sym_name)}"
        if isinstance(function, GraphOp):
            head, signature = "public @main", function.signature
            ports = [*signature.parameters, *result_ports(function)]
            # XLA reads memory spaces for all the ports or for none.
            default_memory = DEVICE if any(port.memory for port in ports) else None
            texts = {port: _port_text(port, default_memory) for port in set(ports)}
            both = [text + texts[port] for text, port in zip([*parameters, *results], ports, strict=True)]
            parameters, results = both[: len(parameters)], both[len(parameters) :]
            names = [show_location(name_of(argument) or "", None) for argument in function.body.args]
            parameters = [text + name for text, name in zip(parameters, names, strict=True)]
        self.lines.append(f"  func.func {head}({', '.join(parameters)}) -> ({', '.join(results)}) {{")
        for op in ops_of(function.body)[:-1]:
            self.write_op(op, "    ")
        returned = ", ".join([self.names[value] for value in function.returned])
        self.lines.append(
            f"    return {returned} : {show_types(types_of(function.returned))}" if results else "    return"
        )
        self.lines.append("  }")

    def write_op(self, op: LazyOp, indent: str) -> None:
        names, operands, results = self.names, operands_of(op), op.results
        key = (op.attrs, len(operands), *types_of(operands + results))
        if key not in self.texts:
            if self.write_decomposed(op, indent):
                return
            self.texts[key] = _op_texts(op, op.attrs, types_of(operands), types_of(results))
        name, tail = self.texts[key]
        defines = ""
        if len(results) == 1:
            names[next(iter(results))] = number = f"%{next(self.numbers)}"
            defines = f"{number} = "
        elif results:
            number = f"%{next(self.numbers)}"
            names.update({result: f"{number}#{index}" for index, result in enumerate(results)})
            defines = f"{number}:{len(results)} = "
        head = f"{indent}{defines}{name}({', '.join(map(names.__getitem__, operands))})"
        if (scope := scope_at(op.location)) or self.locations:
            # The profiler finds an op by its line in this text, which the parser gives only to one without a location.
            position = position_of(op) if self.locations else Position("-", len(self.lines) + 1, 1)
            tail += show_location(scope and f"{scope}/{op.name.rpartition('.')[2]}", position)
        for index, region in enumerate(op.regions):
            self.lines.append(f"{indent}}}, {{" if index else f"{head} ({{")
            self.write_block(region.block, indent)
            if name.startswith('"sdy.'):
                self.lines[-1] = self.lines[-1].replace('"stablehlo.return"', '"sdy.return"', 1)
        self.lines.append(f"{indent}}}){tail}" if op.regions else head + tail)

    def write_block(self, block: Block, indent: str) -> None:
        self.names.update({argument: f"%{next(self.numbers)}" for argument in block.args})
        if block.args:
            arguments = ", ".join([f"{self.names[argument]}: {type_of(argument)}" for argument in block.args])
            self.lines.append(f"{indent}^bb0({arguments}):")
        for op in ops_of(block):
            self.write_op(op, indent + "  ")

    def write_decomposed(self, op: LazyOp, indent: str) -> bool:
        """Write the ops that the record lowers to, if it lowers to any."""
        with decomposed(op) as (parts, results):
            if results is None:
                return False
            for part in parts:
                self.write_op(part, indent)
        self.names.update(zip(op.results, [self.names[result] for result in results], strict=True))
        return True


def _op_texts(op: LazyOp, attrs: Attrs, operands: tuple[Type, ...], results: tuple[Type, ...]) -> tuple[str, str]:
    """The quoted name of the op, and what follows its operands and regions."""
    if isinstance(op, ops.OpaqueOp):
        name, entries = attrs.op_name, list(attrs.extra)
    elif op.counterpart:
        name, entries = op.counterpart, attributes.to_mlir(attrs)
    else:
        raise Error(f"{op.name} has neither a StableHLO counterpart nor a decomposition", position_of(op))
    result_text = results[0].text if len(results) == 1 else f"({show_types(results)})"
    return quote(name), f"{show_entries(entries)} : ({show_types(operands)}) -> {result_text}"


def _port_text(port: Port, default_memory: str | None) -> str:
    entries = [] if port.name is None else [("jax.result_info", quote(port.name))]
    if port.alias is not None:
        entries.append(("tf.aliasing_output", f"{port.alias} : i32"))
    if memory := port.memory or default_memory:
        entries.append(("mhlo.memory_kind", quote(memory)))
    if port.sharding is not None:
        is_gspmd = port.sharding.startswith('"')
        entries.append(
            ("mhlo.sharding", port.sharding) if is_gspmd else ("sdy.sharding", SHARDY_PREFIX + port.sharding)
        )
    return show_entries([*entries, *port.extra])
