"""The lexical rules that lazy text shares with MLIR: strings, symbols and bracketed lists."""

import re
from collections.abc import Sequence

from lazyhlo.ir.errors import Error, excerpt
from lazyhlo.ir.limits import MAX_BRACKET_DEPTH

STRING = r'"(?:[^"\\\n]++|\\.)*+"'
IDENTIFIER = r"[A-Za-z_][A-Za-z0-9_$.]*+"
SYMBOL = rf"@(?:{IDENTIFIER}|{STRING})"

_IDENTIFIER = re.compile(IDENTIFIER)
_STRING = re.compile(STRING)
_ENTRY = re.compile(rf"({IDENTIFIER}|{STRING})\s*(?:=\s*(?=\S)|\Z)")
# A plain tensor type is balanced and holds no comma, so it is skipped whole.
_STRUCTURE = re.compile(rf'{STRING}|<\w++>|->|//[^\n]*+|["()\[\]{{}}<>,]')
_STRING_OR_BREAK = re.compile(rf"({STRING})|(?:\s*+//[^\n]*+)++\s*+|[ \t]*+\n\s*+")
_SYMBOL_OR_STRING = re.compile(rf"({SYMBOL})|{STRING}")
_NEEDS_ESCAPE = re.compile(rb'[^\x20-\x7e]|["\\]')
_ESCAPE = re.compile(rb"\\([0-9A-Fa-f]{2}|.)", re.DOTALL)
_NAMED_ESCAPES = {b"n": b"\n", b"t": b"\t", b'"': b'"', b"\\": b"\\"}
_CLOSER = {"(": ")", "[": "]", "{": "}", "<": ">"}


def quote(text: str) -> str:
    escaped = _NEEDS_ESCAPE.sub(lambda match: b"\\%02X" % match[0][0], text.encode("utf-8", "surrogateescape"))
    return f'"{escaped.decode()}"'


def unquote(literal: str) -> str:
    if not _STRING.fullmatch(literal):
        raise Error(f"expected a string in double quotes, found '{excerpt(literal)}'")
    data = _ESCAPE.sub(_unescape, literal[1:-1].encode("utf-8", "surrogateescape"))
    return data.decode("utf-8", "surrogateescape")


def _unescape(match: re.Match[bytes]) -> bytes:
    if len(match[1]) == 2:
        return bytes([int(match[1], 16)])
    if match[1] not in _NAMED_ESCAPES:
        raise Error("unknown escape in a string")
    return _NAMED_ESCAPES[match[1]]


def show_name(name: str) -> str:
    return name if _IDENTIFIER.fullmatch(name) else quote(name)


def read_name(text: str) -> str:
    return text if _IDENTIFIER.fullmatch(text) else unquote(text)


def symbols_in(text: str) -> list[str]:
    """The names of the symbols that an attribute's text refers to."""
    if "@" not in text:
        return []
    return [read_name(match[1][1:]) for match in _SYMBOL_OR_STRING.finditer(text) if match[1]]


def scan_list(text: str, start: int) -> tuple[list[str], int]:
    """Split the bracketed list that opens at `start` at its own commas. Gives the items and the end."""
    expected: list[str] = []
    items: list[str] = []
    item_start = start + 1
    for match in _STRUCTURE.finditer(text, start):
        at, end = match.span()
        if end - at > 1:
            continue
        mark = text[at]
        if mark in _CLOSER:
            expected.append(_CLOSER[mark])
            if len(expected) > MAX_BRACKET_DEPTH:
                raise Error(f"brackets nest deeper than the limit of {MAX_BRACKET_DEPTH}")
        elif mark == ",":
            if len(expected) == 1:
                items.append(_on_one_line(text[item_start:at]))
                item_start = end
        elif mark == '"':
            raise Error("a string is not closed")
        elif mark != expected.pop():
            raise Error(f"'{text[start]}' is not closed before '{mark}'")
        elif not expected:
            last = _on_one_line(text[item_start:at])
            return [*items, last] if last or items else [], end
    raise Error(f"'{text[start]}' is not closed")


def _on_one_line(item: str) -> str:
    if "\n" in item:
        item = _STRING_OR_BREAK.sub(lambda match: match[1] or " ", item)
    return item.strip()


def split_list(text: str, opener: str = "[") -> list[str]:
    """The items of `text`, which is one whole bracketed list."""
    if text.startswith(opener):
        items, end = scan_list(text, 0)
        if end == len(text):
            return items
    raise Error(f"expected {opener}...{_CLOSER[opener]}, found '{excerpt(text)}'")


def read_entries(items: list[str]) -> dict[str, str]:
    """`name = text` items as a dict. A bare name has the empty text."""
    entries: dict[str, str] = {}
    for item in items:
        match = _ENTRY.match(item)
        if not match:
            raise Error(f"expected 'name = value', found '{excerpt(item)}'")
        name = read_name(match[1])
        if name in entries:
            raise Error(f"the attribute '{name}' is given twice")
        entries[name] = item[match.end() :]
    return entries


def show_entries(entries: Sequence[tuple[str, str]]) -> str:
    """An attribute dictionary with a space before it, or nothing."""
    if not entries:
        return ""
    shown = [f"{show_name(name)} = {text}" if text else show_name(name) for name, text in entries]
    return f" {{{', '.join(shown)}}}"
