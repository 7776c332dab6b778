"""The lines of a module in MLIR's generic form.

Import reads this text instead of walking the Python bindings, which cannot give the bytes of a bf16, i4 or complex
constant, and in which equal attributes cannot be recognised by one dictionary lookup.
"""

import re
from typing import NamedTuple

from xdsl.dialects.builtin import LocationAttr

from lazyhlo.ir.errors import Error
from lazyhlo.ir.names import path_name
from lazyhlo.ir.text.syntax import STRING, read_entries, read_name, scan_list
from lazyhlo.ir.types import Type, parse_type
from lazyhlo.ir.xdsl_adapter import position_at
from lazyhlo.lowering.reading.locations import Locations

_OTHER_ALIAS = re.compile(rf"{STRING}|[!#]\w++(?![.<])")
_RESOURCE = re.compile(rf"{STRING}|dense_resource<([^>]+)>")
_BLOB = re.compile(r'^ +(\S+): "0x[0-9A-Fa-f]{8}', re.MULTILINE)
_LARGE_CONSTANT = re.compile(r'"stablehlo\.constant"\(\) <\{value = (dense<"0x)(?=[0-9A-F]{4096})')


class OpText(NamedTuple):
    attributes: dict[str, str]
    result_types: tuple[Type, ...]


class GenericForm:
    """`lines` holds the ops. Aliases, locations and the bytes of large constants are looked up here."""

    def __init__(self, text: str, file: str) -> None:
        self.file = file
        self.blobs: dict[str, bytes] = {}
        self.lines: list[str] = []
        self._aliases: dict[str, str] = {}
        self._locations = Locations(file)
        for line in self._take_blobs(text).split("\n"):
            if line.startswith("#loc"):
                self._locations.define(line)
            elif line.startswith(("#", "!")):
                name, _, definition = line.partition(" = ")
                self._aliases[name] = self.expand(definition)
            elif line:
                self.lines.append(line)

    def _take_blobs(self, text: str) -> str:
        """Decode resources and large constants once, so that no later step copies their text."""
        end = text.rfind("\n{-#") if text.endswith("#-}\n") else len(text)
        for match in _BLOB.finditer(text, end):
            self.blobs[read_name(match[1])] = bytes.fromhex(text[match.end() : text.index('"', match.end())])
        pieces, kept_to = [], 0
        while match := _LARGE_CONSTANT.search(text, kept_to, end):  # type: ignore[assignment]
            close = text.index('"', match.end())
            name = f"lazy.{len(self.blobs)}"
            self.blobs[name] = bytes.fromhex(text[match.end() : close])
            pieces += [text[kept_to : match.start(1)], f"dense_resource<{name}>"]
            kept_to = close + len('">')
        return "".join([*pieces, text[kept_to:end]])

    def split_location(self, text: str) -> tuple[str, LocationAttr]:
        rest, _, alias = text.rpartition(" loc(")
        return rest, self._locations.of_op(alias[:-1])

    def expand(self, text: str) -> str:
        if not self._aliases:
            return text
        return _OTHER_ALIAS.sub(lambda match: self._aliases.get(match[0], match[0]), text)

    def blob(self, name: str) -> bytes:
        if read_name(name) not in self.blobs:
            raise Error(f"the data of the constant '{name}' was elided when this file was written; print it in full")
        return self.blobs[read_name(name)]

    def inline_blobs(self, text: str) -> str:
        if "dense_resource<" not in text:
            return text
        return _RESOURCE.sub(lambda match: f'dense<"0x{self.blob(match[1]).hex()}">' if match[1] else match[0], text)

    def read_op_text(self, text: str) -> OpText:
        """Read ` <{properties}> {attributes} : (operand types) -> result types`."""
        text = self.expand(text)
        items: list[str] = []
        at = 0
        for opener, closer in ((" <{", ">"), (" {", "")):
            if text.startswith(opener, at):
                found, end = scan_list(text, at + len(opener) - 1)
                items, at = items + found, end + len(closer)
        results = text[scan_list(text, at + len(" : "))[1] + len(" -> ") :]
        types = scan_list(results, 0)[0] if results.startswith("(") else [results]
        return OpText(read_entries(items), tuple(map(parse_type, types)))

    def read_block_arguments(self, line: str) -> dict[str, tuple[Type, str]]:
        """Read `^bb0(%name: type loc(...), ...):`. Gives each type, and the name in its location."""
        arguments = {}
        for item in scan_list(line, line.index("("))[0] if "(" in line else ():
            name, _, rest = item.partition(": ")
            type_text, _, location = rest.partition(" loc(")
            try:
                arguments[name] = parse_type(self.expand(type_text)), path_name(self._locations.name_in(location))
            except Error as error:
                raise Error(error.message, position_at(self._locations.of_op(location))) from None
        return arguments
