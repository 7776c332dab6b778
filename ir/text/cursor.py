"""A place in lazy text, which knows its line and column."""

import re

from lazyhlo.ir.errors import Error, Position, excerpt
from lazyhlo.ir.text.syntax import read_entries, scan_list
from lazyhlo.ir.types import Type, parse_type

GAP = r"(?:\s++|//[^\n]*+)*+"
_GAP = re.compile(GAP)
_WORD = re.compile(r"\S{1,40}")
_SIMPLE_TYPE = re.compile(r"tensor<[^<>\"\n]*+>|\?")
_TYPE_NAME = re.compile(r"!?[A-Za-z_][\w.]*+")


class Cursor:
    """Between tokens it always rests on the next one, past spaces and comments."""

    def __init__(self, text: str, file: str, offset: int = 0, first_line: int = 1) -> None:
        self.text, self.file, self.first_line = text, file, first_line
        self._counted_to, self._line, self._line_start = 0, first_line, 0
        self.offset = 0
        self.move_to(offset)

    def move_to(self, offset: int) -> None:
        self.offset = _GAP.match(self.text, offset).end()  # type: ignore[union-attr]

    def position(self, offset: int | None = None) -> Position:
        offset = self.offset if offset is None else offset
        if offset < self._counted_to:
            self._counted_to, self._line, self._line_start = 0, self.first_line, 0
        if breaks := self.text.count("\n", self._counted_to, offset):
            self._line += breaks
            self._line_start = self.text.rfind("\n", self._counted_to, offset) + 1
        self._counted_to = offset
        return Position(self.file, self._line, offset - self._line_start + 1)

    def unexpected(self, wanted: str) -> Error:
        word = _WORD.match(self.text, self.offset)
        found = f"'{excerpt(word[0], 30)}'" if word else "the end of the file"
        return Error(f"expected {wanted}, found {found}", self.position())

    def at(self, literal: str) -> bool:
        return self.text.startswith(literal, self.offset)

    def at_end(self) -> bool:
        return self.offset == len(self.text)

    def accept(self, literal: str) -> bool:
        found = self.text.startswith(literal, self.offset)
        if found:
            self.move_to(self.offset + len(literal))
        return found

    def expect(self, literal: str) -> None:
        if not self.accept(literal):
            raise self.unexpected(f"'{literal}'")

    def accept_match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        match = pattern.match(self.text, self.offset)
        if match:
            self.move_to(match.end())
        return match

    def expect_match(self, pattern: re.Pattern[str], wanted: str) -> re.Match[str]:
        match = self.accept_match(pattern)
        if not match:
            raise self.unexpected(wanted)
        return match

    def read_type(self) -> Type:
        start = self.offset
        match = _SIMPLE_TYPE.match(self.text, start) or _TYPE_NAME.match(self.text, start)
        if not match:
            raise self.unexpected("a type such as tensor<2x3xf32>")
        end = match.end()
        if self.text.startswith("<", end):
            end = scan_list(self.text, end)[1]
        type_ = parse_type(self.text[start:end])
        self.move_to(end)
        return type_

    def read_items(self) -> tuple[str, ...]:
        """The items of the attribute dictionary here, if there is one."""
        if not self.at("{"):
            return ()
        items, end = scan_list(self.text, self.offset)
        self.move_to(end)
        return tuple(items)

    def read_entries(self) -> dict[str, str]:
        return read_entries(list(self.read_items()))
