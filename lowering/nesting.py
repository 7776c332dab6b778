"""Refusing text that nests too deeply. MLIR recurses on it, and takes the process down when the stack runs out."""

import re

import numpy as np

from lazyhlo.ir.errors import Error, Position
from lazyhlo.ir.limits import MAX_ALIAS_DEPTH, MAX_BRACKET_DEPTH, MAX_FILE_BYTES
from lazyhlo.ir.text.syntax import STRING

_NOT_STRUCTURE = re.compile(rf"{STRING}|//[^\n]*+|->")
_DEPTH_CHANGE = bytes(1 if chr(byte) in "([{<" else 255 for byte in range(256))
_NOT_BRACKETS = bytes(byte for byte in range(256) if chr(byte) not in "([{<>}])")
_ALIAS = re.compile(r"[#!][\w$-]++")
# A definition can run over several lines. It ends at the next one, or at the program's first value.
_ALIAS_DEFINITION = re.compile(rf"({_ALIAS.pattern})\s*+=((?:[^#!%]++|(?!{_ALIAS.pattern}\s*+=)[#!])*+)")


def check_nesting(text: str, file: str) -> None:
    structure = _NOT_STRUCTURE.sub("", text)
    if _bracket_depth(structure) > MAX_BRACKET_DEPTH:
        raise Error(f"brackets nest deeper than the limit of {MAX_BRACKET_DEPTH}", Position(file, 0, 0))
    depths: dict[str, int] = {}
    sizes: dict[str, int] = {}
    for name, definition in _ALIAS_DEFINITION.findall(structure):
        inner = [alias for alias in _ALIAS.findall(definition) if alias in depths]
        # An alias is one level, as in `loc(callsite(#a at #b))`, and each further bracket is another.
        levels = _bracket_depth(definition) - 1 if sum(map(definition.count, "([{<")) > 2 else 1
        depths[name] = max(levels, 1) + max((depths[alias] for alias in inner), default=0)
        # Locations are never written out in full, but types and other attributes are.
        sizes[name] = 0 if "loc(" in definition else len(definition) + sum(sizes[alias] for alias in inner)
        if depths[name] > MAX_ALIAS_DEPTH:
            raise Error(f"the alias {name} nests deeper than the limit of {MAX_ALIAS_DEPTH}", Position(file, 0, 0))
        if sizes[name] > MAX_FILE_BYTES // 256:
            raise Error(f"the alias {name} stands for more than the limit of 8 MiB of text", Position(file, 0, 0))


def _bracket_depth(structure: str) -> int:
    brackets = structure.encode("utf-8", "replace").translate(_DEPTH_CHANGE, _NOT_BRACKETS)
    return int(np.frombuffer(brackets, np.int8).cumsum(dtype=np.int32).max(initial=0))
