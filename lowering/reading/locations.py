"""From MLIR's locations, as JAX writes them, to the model's scope and the user's line."""

import re
from typing import NamedTuple

from xdsl.dialects.builtin import LocationAttr

from lazyhlo.ir.errors import Position
from lazyhlo.ir.text.syntax import STRING, unquote
from lazyhlo.ir.user_code import is_library_file
from lazyhlo.ir.xdsl_adapter import location_at, with_scope
from lazyhlo.lowering.mlir import position_in

_PLAIN = re.compile(r'(#loc[0-9]*) = loc\("-":([0-9]+):([0-9]+)\)')
_PART = re.compile(rf"(?P<position>{STRING}:[0-9]+:[0-9]+)|(?P<name>{STRING})|(?P<alias>#loc[0-9]*)\b")
_TRANSFORMATION = re.compile(r"(?<![^/(])(?:jvp|transpose|vmap)\(((?:[^()]|\([^()]*\))*)\)")
# What JAX adds to the user's scopes: its calls, its control flow, and the formula of an einsum.
_JAX_OWN = re.compile(
    r"(?<![^/])(?:p?jit\([^/]*\)|while/(?:body|cond|body_pred)|cond/branch_\w+|closed_call|checkpoint|rematted_computation"
    r"|shard_map|custom_[jv][vj]p_call|[^/]*->[^/]*)/"
)


class _Meaning(NamedTuple):
    name: str = ""
    position: Position | None = None
    is_users: bool = False


class Locations:
    """A module's location aliases, each of which is defined before it is used."""

    def __init__(self, file: str) -> None:
        self._file = file
        self._meanings: dict[str, _Meaning] = {}
        self._locations: dict[str, LocationAttr] = {}

    def define(self, line: str) -> None:
        if plain := _PLAIN.match(line):
            self._meanings[plain[1]] = _Meaning("", Position(self._file, int(plain[2]), int(plain[3])), True)
        else:
            alias, _, definition = line.partition(" = ")
            self._meanings[alias] = self._read(definition)

    def of_op(self, text: str) -> LocationAttr:
        if text not in self._locations:
            name, position, _ = self._meanings.get(text) or self._read(text)
            location = location_at(*(position or (self._file, 0, 0)))
            self._locations[text] = with_scope(location, scope_in(name)) if "/" in name else location
        return self._locations[text]

    def name_in(self, text: str) -> str:
        return self._read(text).name

    def _read(self, text: str) -> _Meaning:
        """The outermost name, and the innermost frame of a call stack that is the user's, or else its innermost."""
        name, position, is_users = "", None, False
        for part in _PART.finditer(text):
            if part["position"]:
                found = position_in(part[0], self._file)
                inner = _Meaning("", found, found is not None and not is_library_file(found.file))
            else:
                inner = _Meaning(unquote(part[0])) if part["name"] else self._meanings.get(part[0], _Meaning())
            # A name such as "add:" is the kind of the op, and stands around its real name.
            name = inner.name if not name or name.endswith(":") else name
            if position is None or (inner.is_users and not is_users):
                position, is_users = inner.position, inner.is_users
        return _Meaning(name, position, is_users)


def scope_in(name: str) -> str:
    """The scope in an op's name: `jit(f)/transpose(jvp(Block))/mlp/dot_general` gives `Block/mlp`."""
    changes = 1
    while changes:
        name, changes = _TRANSFORMATION.subn(r"\1", name)
    return "/".join(filter(None, _JAX_OWN.sub("", name).split("/")[:-1]))
