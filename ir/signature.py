"""What a graph says about its parameters and results, beyond their types."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

from xdsl.ir import Data
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from lazyhlo.ir.attrs import Entries
from lazyhlo.ir.errors import Error
from lazyhlo.ir.fields import Bool, Enum, Int, String
from lazyhlo.ir.sharding import ShardingField
from lazyhlo.ir.text.syntax import read_entries, show_entries, split_list

DEVICE = "device"
MEMORY_SPACES = (DEVICE, "pinned_host", "unpinned_host")
ASSERTION_MARK = "lazy.assert"
SYNC_KINDS = ("read", "step")


@dataclass(frozen=True)
class Port:
    """A parameter or a result of the graph."""

    donatable: bool = False
    """Nothing else refers to this parameter's buffer."""
    prefer: int | None = None
    """The result that the program's author paired with this parameter. Only `alias-buffers` acts on it."""
    alias: int | None = None
    """The result that reuses this parameter's buffer."""
    unaliased: str | None = None
    """Why no result does."""
    memory: str | None = None
    """The memory space. A parameter without one is on the device; a result stays where it is produced."""
    sharding: str | None = None
    extra: Entries = ()
    name: str | None = None
    """A result's path, such as `result.loss`. That of a parameter is the name of its value."""

    @staticmethod
    def read(entries: dict[str, str]) -> Port:
        values: dict[str, Any] = {}
        for field in _PORT_FIELDS:
            if field.name in entries:
                try:
                    values[field.name] = field.coerce(field.read(entries.pop(field.name)))
                except Error as error:
                    raise Error(f"the attribute '{field.name}': {error.message}") from None
        for name in entries:
            if "." not in name:
                raise Error(f"unknown attribute '{name}'; there are: {', '.join(field.name for field in _PORT_FIELDS)}")
        return Port(**values, extra=tuple(sorted(entries.items())))

    def __str__(self) -> str:
        values = [(field, getattr(self, field.name)) for field in _PORT_FIELDS]
        given = [(field, value) for field, value in values if value != field.default]
        shown = [(field.name, "" if value is True else field.show(value)) for field, value in given]
        return show_entries([*shown, *self.extra])


_PORT_FIELDS = (
    String("name", None),
    Bool("donatable", False),
    Int("prefer", None),
    Int("alias", None),
    String("unaliased", None),
    Enum("memory", None, choices=MEMORY_SPACES),
    ShardingField("sharding", None),
)


@dataclass(frozen=True)
class Signature:
    parameters: tuple[Port, ...]
    results: tuple[Port, ...]
    sync: str = "read"
    """`step` for a barrier, after which no pending value needs the inputs; `read` otherwise."""
    tupled: bool = False
    """Whether the compiler is given the parameters as one tuple."""


@irdl_attr_definition
class SignatureAttr(Data[Signature]):
    """How xDSL holds a `Signature`. Its text appears only in xDSL's generic form."""

    name = "lazy.signature"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Signature:
        with parser.in_angle_brackets():
            text = parser.parse_str_literal()
        try:
            *sides, sync, tupled = json.loads(text)
            ports = ([Port.read(read_entries(split_list(port or "{}", "{"))) for port in side] for side in sides)
            parameters, results = map(tuple, ports)
            return Signature(parameters, results, SYNC_KINDS[SYNC_KINDS.index(sync)], bool(tupled))
        except (AttributeError, TypeError, ValueError):
            parser.raise_error("expected a list of the parameters, the results, the sync kind and whether it is tupled")

    def print_parameter(self, printer: Printer) -> None:
        ports = [[str(port).strip() for port in of] for of in (self.data.parameters, self.data.results)]
        with printer.in_angle_brackets():
            printer.print_string_literal(json.dumps([*ports, self.data.sync, self.data.tupled]))
