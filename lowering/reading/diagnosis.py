"""Naming the real cause when a text cannot be read. A parser sees only an unexpected token where a paste went wrong."""

import re

from lazyhlo.ir.errors import Error, Position
from lazyhlo.ir.text.cursor import Cursor
from lazyhlo.ir.text.syntax import STRING

HLO_DIALECTS = ("stablehlo", "chlo", "mhlo", "sdy")
_REPR = re.compile(r"""\s*+[bru]?(['"]).*\1\s*+""")
# These are the cause wherever they stand: the words around a fence, say, are the first thing that a parser refuses.
_ANYWHERE = {
    r"^[ \t]*+(?P<at>```|~~~)|```[ \t]*+$": "this is a Markdown code fence; keep only the lines between the fences",
    r"(?:\x1b|␛|\^\[|\\x1b|\\033|\\e)\[[0-9;]*+[mK]|\[[0-9;]{1,12}m(?!\w*+=)": (
        "this is a terminal's colour code (an ANSI escape); print the program without colour, or write it to a file"
    ),
}
# These are the cause only on the line that was refused.
_ON_THE_LINE = {
    r"^\s*+(?P<at>>>>|\$ |(?:In |Out)\[[0-9]++\]:|\(Pdb\)|[\w.-]++@[\w.-]++:)": (
        "this is a shell's or Python's prompt; keep only the program's lines"
    ),
    r"^\s*+(?P<at>[IWEF][0-9]{4} [0-9:.]++ |[0-9]{4}-[0-9]{2}-[0-9]{2}[ T]|(?:INFO|DEBUG|WARNING|ERROR):)": (
        "this is the prefix of a log line; keep only the program's text"
    ),
    r"^\s*+(?P<at>[0-9]++)(?:[\s:|│→]|\.\s|$)": "this is a line number from a listing; copy the text without them",
    r"^(?P<at>[>+-])(?:\s|[%a-z+-])": "this line starts with the mark of a quotation or a diff; remove the marks",
    r"^\s*+(?P<at>\{ lambda )": "this is a jaxpr; give the StableHLO from jax.jit(f).lower(*arguments).as_text()",
    "[\u201c\u201d\u201e\u2018\u2019]": 'this is a typographic ("smart") quote; write a plain " instead',
    "[\u00a0\u2000-\u200d\u202f\u2060\u3000\ufeff]": "this is a non-breaking or invisible space; write a plain one",
    "[\u2010-\u2015\u2212\u2192]": "this is a typographic dash or arrow; write a plain - or -> instead",
    r"&(?:lt|gt|quot|amp|nbsp|#[0-9]++);": "this is an HTML escape; copy the text as the page shows it",
    r"(?<!\{)\.\.\.|…": "part of the program is left out here; give the whole text",
}
_STRING_OR_COMMENT = re.compile(rf"{STRING}|//.*")
_UNKNOWN_DIALECT = re.compile(r"Dialect `(\w+)' not found|[!#]\"(\w+)\"<.*unregistered dialect|unregistered dialect")
_GENERIC_OP = re.compile(r'"(\w+)\.[\w.]+"\s*\(')
_NOT_AN_OP = re.compile(r"custom op '\w+' is unknown|expected operation name in quotes")


def diagnosed(error: Error, text: str, file: str, first_line: int) -> Error:
    """A clearer error than `error`, which came from reading `text`, or else `error` itself."""
    if _REPR.fullmatch(text):
        cause = "this is a quoted Python string (a repr); print the string, and copy what that shows"
        return Error(cause, Position(file, first_line, 1))
    code = _STRING_OR_COMMENT.sub(lambda match: "_" * len(match[0]), text)
    for pattern, cause in _ANYWHERE.items():
        if match := re.search(pattern, code, re.MULTILINE):
            return Error(cause, Cursor(text, file, first_line=first_line).position(_start(match)))
    position = error.position
    if position is None or position.file != file or position.line < first_line:
        return error
    index = position.line - first_line
    line, code = ("".join(each.split("\n", index + 1)[index : index + 1]) for each in (text, code))
    for pattern, cause in _ON_THE_LINE.items():
        if match := re.search(pattern, code):
            return Error(cause, Position(file, position.line, _start(match) + 1))
    if match := _UNKNOWN_DIALECT.search(error.message):
        names = [*filter(None, match.groups()), *_GENERIC_OP.findall(line)]
        return Error(foreign_dialect(names[0]), position) if names else error
    if _NOT_AN_OP.match(error.message):
        return Error(f"this is not lazy text, StableHLO or HLO text: {error.message}", position)
    return error


def foreign_dialect(name: str) -> str:
    return f"the dialect '{name}' is not one that XLA compiles; convert the program to StableHLO first"


def _start(match: re.Match[str]) -> int:
    return match.start("at" if match.groupdict().get("at") else 0)
