"""Lazy text. Printing, parsing and printing again gives the same text and the same bits."""

import re
from collections.abc import Callable, Sequence
from io import StringIO
from itertools import count

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.printer import Printer

from lazyhlo.ir.attrs import Attrs
from lazyhlo.ir.errors import Position
from lazyhlo.ir.functions import FunctionOp, GraphOp
from lazyhlo.ir.module import module_attributes
from lazyhlo.ir.op import LazyOp
from lazyhlo.ir.signature import Port
from lazyhlo.ir.text.syntax import quote, show_entries, show_name
from lazyhlo.ir.types import UNKNOWN, show_types, type_of, types_of
from lazyhlo.ir.xdsl_adapter import operands_of, ops_of, position_of, scope_at

NUMBERED_NAME = re.compile(r"(arg)?[0-9]+")
_VALID_NAME = re.compile(r"[A-Za-z_$.][A-Za-z0-9_$.]*")
_LINE_WIDTH = 120


class Numbering:
    """The numbers of a function's values. Kept from one text to the next, a value's number stays its own."""

    def __init__(self) -> None:
        self.given: dict[SSAValue, str] = {}
        self.results, self.arguments = count(), count()


def print_module(
    module: ModuleOp,
    *,
    locations: bool = False,
    names: bool = True,
    numberings: dict[Operation, Numbering] | None = None,
) -> str:
    """`locations` adds positions. Without `names`, the text says only what is computed. `numberings` is added to."""
    attributes = show_entries(module_attributes(module))
    lines = [f"module attributes{attributes} {{"] if attributes else []
    for op in ops_of(module.body.block):
        writer = _Writer(lines, locations, shows_names=names)
        if numberings is not None:
            writer.numbering = numberings.setdefault(op, writer.numbering)
        writer.write_op(op, "  " if attributes else "")
    return "\n".join([*lines, "}", ""] if attributes else [*lines, ""])


def value_names(function: FunctionOp) -> dict[SSAValue, str]:
    """The name that each value of `function` has in its text, such as `%7`."""
    writer = _Writer([], locations=False, elide_attributes=True)
    writer.write_op(function, "")
    return writer.names


def print_for_xdsl(op: Operation, printer: Printer) -> None:
    """Print what follows the op's name, which xDSL has already printed."""

    def name_outside(value: SSAValue) -> str:
        stream, printer.stream = printer.stream, StringIO()
        printer.print_ssa_value(value)
        name, printer.stream = printer.stream.getvalue(), stream
        return name

    writer = _Writer([], locations=False, name_outside=name_outside)
    writer.write_op(op, "")
    printer.print_string("\n".join(writer.lines).partition(op.name)[2])


class _Writer:
    def __init__(
        self,
        lines: list[str],
        locations: bool,
        elide_attributes: bool = False,
        name_outside: Callable[[SSAValue], str] = lambda value: "%undefined",
        shows_names: bool = True,
    ) -> None:
        self.lines, self.locations, self.name_outside = lines, locations, name_outside
        self.elide_attributes, self.shows_names = elide_attributes, shows_names
        self.names: dict[SSAValue, str] = {}
        self.taken: dict[str, int] = {}
        self.numbering = Numbering()
        self.shown_attrs: dict[Attrs, tuple[str, str]] = {}

    def define(self, value: SSAValue, is_argument: bool = False) -> str:
        hint = value.name_hint
        if hint and self.shows_names and _VALID_NAME.fullmatch(hint) and not NUMBERED_NAME.fullmatch(hint):
            name = hint
            while name in self.taken:
                self.taken[hint] += 1
                name = f"{hint}_{self.taken[hint]}"
            self.taken[name] = 0
        elif not (name := (numbering := self.numbering).given.get(value, "")):
            name = f"arg{next(numbering.arguments)}" if is_argument else str(next(numbering.results))
            numbering.given[value] = name
        self.names[value] = name = f"%{name}"
        return name

    def write_op(self, op: Operation, indent: str) -> None:
        if isinstance(op, FunctionOp):
            self.write_function(op, indent)
        else:
            self.write_record(op, indent)
        scope = scope_at(op.location) if self.shows_names else ""
        if scope or self.locations:
            self.lines[-1] += show_location(scope, position_of(op) if self.locations else None)

    def write_record(self, op: Operation, indent: str) -> None:
        names = self.names
        operands = ", ".join([names.get(value) or self.name_outside(value) for value in operands_of(op)])
        results = ", ".join([self.define(result) for result in op.results])
        # A faulty pass may have left a foreign op, which must still show in its dump.
        record = op if isinstance(op, LazyOp) and "attrs" in op.properties else None
        lead, trail = self.show_attrs(record.attrs) if record and not self.elide_attributes else ("", "")
        if lead and record and record.arity != 0:
            operands = f"({operands})"
        elif operands:
            operands = f" {operands}"
        types = types_of(op.results)
        if any(type_ is not UNKNOWN for type_ in types) and not lead.startswith(" dense<"):
            trail += f" -> {types[0]}" if len(types) == 1 else f" -> ({show_types(types)})"
        self.lines.append(f"{indent}{results}{' = ' if results else ''}{op.name}{lead}{operands}{trail}")
        labels = record.region_names if record and record.region_names else ("region",)
        for index, region in enumerate(op.regions):
            outer_count = len(self.taken)
            label = labels[min(index, len(labels) - 1)]
            self.lines[-1] += f" {label}({', '.join(self.declare_arguments(region.block))}) {{"
            self.write_body(region.block, indent)
            while len(self.taken) > outer_count:
                self.taken.popitem()

    def show_attrs(self, attrs: Attrs) -> tuple[str, str]:
        """The attributes as text: the part that stands before the operands, and the part after them."""
        if attrs not in self.shown_attrs:
            entries = dict(attrs.entries())
            record = attrs.record
            lead = f" {entries.pop(record.lead)}" if record.lead else ""
            destination = f" to {entries.pop(record.destination)}" if record.destination else ""
            self.shown_attrs[attrs] = lead, destination + show_entries(list(entries.items()))
        return self.shown_attrs[attrs]

    def declare_arguments(self, block: Block) -> list[str]:
        return [f"{self.define(argument, is_argument=True)}: {type_of(argument)}" for argument in block.args]

    def write_body(self, block: Block, indent: str) -> None:
        for op in ops_of(block):
            self.write_op(op, indent + "  ")
        self.lines.append(indent + "}")

    def write_function(self, function: FunctionOp, indent: str) -> None:
        parameters = self.declare_arguments(function.body)
        results = [type_.text for type_ in types_of(function.returned if function.body.last_op else ())]
        opener, closer, sync = "(", ")", ""
        if isinstance(function, GraphOp):
            signature = function.signature
            parameters, results = _with_ports(parameters, signature.parameters), _with_ports(results, signature.results)
            opener, closer = ("(tuple<", ">)") if signature.tupled else ("(", ")")
            sync = f" sync = {signature.sync}"
        head = f"{indent}{function.name} @{show_name(function.sym_name)}{opener}{_wrap(parameters, indent)}{closer}"
        if any(result != UNKNOWN.text for result in results):
            head += f" -> ({_wrap(results, indent)})"
        self.lines.append(f"{head}{sync} {{")
        self.write_body(function.body, indent)


def show_location(name: str, position: Position | None) -> str:
    """MLIR's syntax for a name, a position or both, with a space in front."""
    place = f"{quote(position.file)}:{position.line}:{position.column}" if position else ""
    text = f"{quote(name)}({place})" if name and place else place or (name and quote(name))
    return text and f" loc({text})"


def _with_ports(texts: list[str], ports: Sequence[Port]) -> list[str]:
    shown = {port: str(port) for port in set(ports)}
    return [text + shown[ports[index]] if index < len(ports) else text for index, text in enumerate(texts)]


def _wrap(items: list[str], indent: str) -> str:
    if sum(map(len, items)) + 2 * len(items) <= _LINE_WIDTH:
        return ", ".join(items)
    return f"\n{indent}    " + f",\n{indent}    ".join(items) + f"\n{indent}"
