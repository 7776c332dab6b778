"""Reading lazy text. xDSL's own parser is ten times slower, keeps no positions and misreads inf and NaN."""

import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.parser import Parser

from lazyhlo.ir import ops as _all_records  # noqa: F401
from lazyhlo.ir.attrs import Attrs
from lazyhlo.ir.errors import Error, Position, did_you_mean, plural
from lazyhlo.ir.functions import FuncOp, FunctionOp, GraphOp
from lazyhlo.ir.limits import MAX_REGION_DEPTH
from lazyhlo.ir.module import Module
from lazyhlo.ir.op import RECORDS, LazyOp, infer
from lazyhlo.ir.signature import SYNC_KINDS, Port, Signature
from lazyhlo.ir.text.cursor import GAP, Cursor
from lazyhlo.ir.text.printer import NUMBERED_NAME
from lazyhlo.ir.text.syntax import IDENTIFIER, STRING, SYMBOL, read_entries, read_name, unquote
from lazyhlo.ir.types import UNKNOWN, Type, types_of
from lazyhlo.ir.verifier import verify
from lazyhlo.ir.xdsl_adapter import append_op, location_at, paused_gc, position_of, resume_parser, set_name, with_scope

_Item = TypeVar("_Item")
_NAME = r"%([A-Za-z0-9_$.]++)"
_DEFINITION = re.compile(_NAME)
_RESULT = re.compile(rf"{_NAME}(?::([0-9]{{1,5}}))?")
_USE = re.compile(r"%([A-Za-z0-9_$.]++(?:#[0-9]++)?)")
_IDENTIFIER = re.compile(IDENTIFIER)
_SYMBOL = re.compile(SYMBOL)
_LEAD = re.compile(rf"{SYMBOL}|{STRING}")
_DENSE = re.compile(r"dense<[^>]*+>")
_DESTINATION = re.compile(rf"to\s++({IDENTIFIER})")
_POSITION = rf"({STRING}):([0-9]{{1,9}}):([0-9]{{1,9}})"
_LOCATION = re.compile(rf"loc\({_POSITION}\)")
_SCOPED_LOCATION = re.compile(rf"loc\(({STRING})(?:\({_POSITION}\))?\)")
_REGION_LABEL = re.compile(rf"(?!loc\()(\w++)(?={GAP}\()")
_MODULE = re.compile(r"(builtin\.)?module\b")
_FUNCTION = re.compile(r"lazy\.(graph|func)\b")
_SYNC = re.compile("|".join(rf"{kind}\b" for kind in SYNC_KINDS))


def parse_module(text: str, file: str = "<text>", first_line: int = 1) -> Module:
    """Parse and verify lazy text."""
    reader = _Reader(Cursor(text, file, first_line=first_line))
    with paused_gc():
        module = reader.located(reader.read_module)
        try:
            function_types = verify(module)
        except Error as error:
            error.position = error.position or Position(file, first_line, 1)
            raise
    for function, declared in reader.declared_results:
        _check_results(function, declared, function_types[function.sym_name].outputs)
    return module


def parse_for_xdsl(kind: type[FunctionOp | LazyOp], parser: Parser) -> Operation:
    """Read a function, or an op without values such as a mesh, from under xDSL's parser, which has read its name."""
    source = parser.lexer.input
    reader = _Reader(Cursor(source.content, source.name, parser.pos))
    try:
        if issubclass(kind, FunctionOp):
            op: Operation = reader.read_function(kind, reader.cursor.position())
        else:
            reader.cursor = Cursor(source.content, source.name, source.content.rindex(kind.name, 0, parser.pos))
            op = reader.read_op()
        for function, declared in reader.declared_results:
            _check_results(function, declared, types_of(function.returned))
    except Error as error:
        parser.raise_error(error.message, min(reader.cursor.offset, len(source.content) - 1))
    resume_parser(parser, reader.cursor.offset)
    return op


def _check_results(function: FunctionOp, declared: Sequence[Type], returned: Sequence[Type]) -> None:
    position = position_of(function.terminator)
    name = f"@{function.sym_name}"
    if len(declared) != len(returned):
        raise Error(f"{name} declares {plural(len(declared), 'result')}, but returns {len(returned)}", position)
    for index, (wanted, got) in enumerate(zip(declared, returned, strict=True)):
        if UNKNOWN not in (wanted, got) and wanted is not got:
            raise Error(f"{name} declares result {index} as {wanted}, but returns {got}", position)


class _Reader:
    def __init__(self, cursor: Cursor) -> None:
        self.cursor = cursor
        self.values: dict[str, SSAValue] = {}
        self.depth = 0
        self.known_attrs: dict[Any, Attrs] = {}
        self.declared_results: list[tuple[FunctionOp, list[Type]]] = []

    def located(self, read: Callable[[], _Item]) -> _Item:
        try:
            return read()
        except Error as error:
            error.position = error.position or self.cursor.position()
            raise

    def read_list(self, read_item: Callable[[], _Item], closer: str) -> list[_Item]:
        items: list[_Item] = []
        while not self.cursor.accept(closer):
            if items and not self.cursor.accept(","):
                raise self.cursor.unexpected(f"',' or '{closer}'")
            items.append(read_item())
        return items

    def read_module(self) -> Module:
        cursor, attributes = self.cursor, {}
        if is_wrapped := cursor.accept_match(_MODULE):
            cursor.accept_match(_SYMBOL)
            if cursor.accept("attributes"):
                attributes = cursor.read_entries()
            cursor.expect("{")
        ops: list[Operation] = []
        while not (cursor.accept("}") if is_wrapped else cursor.at_end()):
            position = cursor.position()
            if keyword := cursor.accept_match(_FUNCTION):
                ops.append(self.read_function(GraphOp if keyword[1] == "graph" else FuncOp, position))
            else:
                ops.append(self.read_op())
        if not cursor.at_end():
            raise cursor.unexpected("the end of the file")
        return Module.of(ops, attributes.items())

    def read_function(self, kind: type[FunctionOp], position: Position) -> FunctionOp:
        cursor, is_graph = self.cursor, kind is GraphOp
        name = read_name(cursor.expect_match(_SYMBOL, "a name such as @main")[0][1:])
        cursor.expect("(")
        tupled = is_graph and cursor.accept("tuple<")
        block, parameters = self.read_arguments(">" if tupled else ")", with_ports=is_graph)
        if tupled:
            cursor.expect(")")
        results = None
        if cursor.accept("->"):
            in_list = cursor.accept("(")
            results = self.read_list(lambda: self.read_port(is_graph), ")") if in_list else [self.read_port(False)]
        sync = "read"
        if is_graph and cursor.accept("sync"):
            cursor.expect("=")
            sync = cursor.expect_match(_SYNC, " or ".join(SYNC_KINDS))[0]
        self.read_body(block, outer_count=0)
        if block.last_op is None:
            raise Error(f"the body of {kind.name} must end with lazy.return", position)
        function = kind.build(name, block, self.read_location(position))
        if results is not None:
            self.declared_results.append((function, [type_ for type_, _ in results]))
        if isinstance(function, GraphOp):
            ports = function.signature.results if results is None else tuple(port for _, port in results)
            function.signature = Signature(parameters, ports, sync, tupled)
        return function

    def read_port(self, with_attributes: bool) -> tuple[Type, Port]:
        type_ = self.cursor.read_type()
        if not with_attributes or not self.cursor.at("{"):
            return type_, Port()
        position = self.cursor.position()
        try:
            return type_, Port.read(self.cursor.read_entries())
        except Error as error:
            raise Error(error.message, position) from None

    def read_arguments(self, closer: str, with_ports: bool = False) -> tuple[Block, tuple[Port, ...]]:
        def read_argument() -> tuple[re.Match[str], Type, Port]:
            name = self.cursor.expect_match(_DEFINITION, "a parameter such as '%x: tensor<4xf32>'")
            self.cursor.expect(":")
            return name, *self.read_port(with_ports)

        arguments = self.read_list(read_argument, closer)
        block = Block(arg_types=[type_.attr for _, type_, _ in arguments])
        for (name, _, _), value in zip(arguments, block.args, strict=True):
            self.define(name[1], value, name.start())
        return block, tuple(port for _, _, port in arguments)

    def read_body(self, block: Block, outer_count: int) -> None:
        self.cursor.expect("{")
        while not self.cursor.accept("}"):
            append_op(block, self.read_op())
        while len(self.values) > outer_count:
            self.values.popitem()

    def define(self, name: str, value: SSAValue, offset: int) -> None:
        if self.values.setdefault(name, value) is not value:
            raise Error(f"%{name} is defined twice", self.cursor.position(offset))
        if not NUMBERED_NAME.fullmatch(name):
            set_name(value, name)

    def read_operand(self) -> SSAValue:
        use = self.cursor.expect_match(_USE, "an operand such as %x")
        value = self.values.get(use[1])
        if value is None:
            raise Error(f"{use[0]} is used before its definition", self.cursor.position(use.start()))
        return value

    def read_result_names(self) -> list[str]:
        names: list[str] = []
        while self.cursor.accept(",") if names else self.cursor.at("%"):
            match = self.cursor.expect_match(_RESULT, "a result such as %x")
            names += [f"{match[1]}#{index}" for index in range(int(match[2]))] if match[2] else [match[1]]
        if names:
            self.cursor.expect("=")
        return names

    def read_op(self) -> LazyOp:
        cursor = self.cursor
        start = cursor.offset
        names = self.read_result_names()
        position = cursor.position()
        word = cursor.expect_match(_IDENTIFIER, "an op such as lazy.add")
        record = RECORDS.get(word[0])
        if record is None:
            raise Error(f"unknown op '{word[0]}'{did_you_mean(word[0], RECORDS)}", position)
        lead = self.read_lead(record) if record.lead else None
        operands: list[SSAValue] = []
        if lead is not None and record.arity != 0:
            cursor.expect("(")
            operands = self.read_list(self.read_operand, ")")
        # A value on a later line begins the next op.
        elif record.arity != 0 and cursor.at("%") and cursor.text.find("\n", word.end(), cursor.offset) < 0:
            operands.append(self.read_operand())
            while cursor.accept(","):
                operands.append(self.read_operand())
        destination = cursor.expect_match(_DESTINATION, "'to' and a memory space")[1] if record.destination else None
        attrs = self.intern_attrs(record, lead, destination, cursor.read_items(), position)
        types: Sequence[Type] = [UNKNOWN] * len(names)
        if cursor.accept("->") or cursor.accept(":"):
            types = self.read_list(cursor.read_type, ")") if cursor.accept("(") else [cursor.read_type()]
        elif lead is not None and record.arity == 0:
            types = infer(attrs, ()) or types
        if len(types) != len(names):
            raise Error(f"{record.name} names {plural(len(names), 'result')}, but has types for {len(types)}", position)
        op = record.make(operands, attrs, types, self.read_regions(record), self.read_location(position))
        for name, result in zip(names, op.results, strict=True):
            self.define(name, result, start)
        return op

    def read_lead(self, record: type[LazyOp]) -> str:
        if dense := self.cursor.accept_match(_DENSE):
            self.cursor.expect(":")
            return f"{dense[0]} : {self.cursor.read_type()}"
        return self.cursor.expect_match(_LEAD, f"the {record.lead} of {record.name}")[0]

    def intern_attrs(
        self, record: type[LazyOp], lead: str | None, to: str | None, items: tuple[str, ...], position: Position
    ) -> Attrs:
        key = (record, lead, to, items)
        if key not in self.known_attrs:
            inline = [f"{name} = {text}" for name, text in ((record.lead, lead), (record.destination, to)) if name]
            try:
                self.known_attrs[key] = Attrs.read(record, read_entries([*inline, *items]))
            except Error as error:
                raise Error(error.message, position) from None
        return self.known_attrs[key]

    def read_regions(self, record: type[LazyOp]) -> list[Region]:
        regions: list[Region] = []
        labels = record.region_names
        while labels and (label := self.cursor.accept_match(_REGION_LABEL)):
            wanted = labels[min(len(regions), len(labels) - 1)]
            if label[1] != wanted:
                raise Error(f"expected the region '{wanted}', found '{label[1]}'", self.cursor.position(label.start()))
            self.depth += 1
            if self.depth > MAX_REGION_DEPTH:
                raise Error(f"regions nest deeper than the limit of {MAX_REGION_DEPTH}")
            outer_count = len(self.values)
            self.cursor.expect("(")
            block, _ = self.read_arguments(")")
            self.read_body(block, outer_count)
            self.depth -= 1
            regions.append(Region(block))
        return regions

    def read_location(self, default: Position) -> LocationAttr:
        if not self.cursor.at("loc("):
            return location_at(*default)
        if match := self.cursor.accept_match(_LOCATION):
            return location_at(unquote(match[1]), int(match[2]), int(match[3]))
        match = self.cursor.expect_match(_SCOPED_LOCATION, 'a location such as loc("mlp"("model.py":3:1))')
        position = Position(unquote(match[2]), int(match[3]), int(match[4])) if match[2] else default
        return with_scope(location_at(*position), unquote(match[1]))
