"""An error as a compiler shows it: the position, the message, the source line and a caret."""

import re

from lazyhlo.ir.errors import Error, Position
from lazyhlo.lowering.reading.sources import decode_text
from lazyhlo.runtime.programs import display_name, read_file
from lazyhlo.tools.page.source_lines import source_line

_WIDTH = 200
_UNPRINTABLE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f]")


class Sources:
    """Remembers what a command read, because standard input and pipes cannot be read twice."""

    def __init__(self, command: str) -> None:
        self.command = command
        self.contents: dict[str, bytes] = {}

    def read(self, path: str) -> bytes:
        self.contents[display_name(path)] = data = read_file(path)
        return data

    def line_at(self, position: Position) -> str | None:
        if position.file not in self.contents:
            return source_line(position)
        try:
            lines = decode_text(self.contents[position.file], position.file).split("\n", position.line)
        except Error:
            return None
        return lines[position.line - 1] if 0 < position.line <= len(lines) else None

    def render(self, error: Error) -> str:
        position = error.position
        head, *notes = (str(error) if position else f"{self.command}: error: {error}").split("\n")
        line = self.line_at(position) if position else None
        quoted = _with_caret(line, position.column) if position and line else []
        return _UNPRINTABLE.sub("?", "\n".join([head, *quoted, *notes]))


def _with_caret(line: str, column: int) -> list[str]:
    offset = min(max(column - 1, 0), len(line))
    start = max(0, offset - _WIDTH // 2) if len(line) > _WIDTH else 0
    before = ("..." if start else "") + line[start:offset]
    after = line[offset : start + _WIDTH] + ("..." if len(line) > start + _WIDTH else "")
    return [before + after, re.sub(r"[^\t]", " ", before) + "^"]
