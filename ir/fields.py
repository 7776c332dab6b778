"""The kinds of attribute that an op record can declare.

A field holds a plain, hashable Python value. It knows how that value is spelled in lazy text (`read`, `show`) and
in StableHLO (`from_mlir`, `to_mlir`).
"""

from __future__ import annotations

import operator
import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from lazyhlo.ir import dtypes
from lazyhlo.ir.dense import Dense, parse_number, show_number
from lazyhlo.ir.errors import Error, excerpt
from lazyhlo.ir.text.syntax import quote, read_entries, read_name, show_name, split_list, unquote
from lazyhlo.ir.types import Tensor, Type

REQUIRED: Any = object()
_INTEGER = re.compile(r"-?[0-9]{1,20}")
_MOST_TABLE_ENTRIES = 2**20


@dataclass(frozen=True)
class Struct:
    """A StableHLO attribute that holds several fields: `name = prefix<field = value, ...>`."""

    name: str
    prefix: str


@dataclass(frozen=True)
class Field:
    """An attribute kept as its MLIR text, and the base of the other kinds.

    A value equal to the default is left out of lazy text. Only `None` is left out of StableHLO.
    """

    name: str
    default: Any = REQUIRED
    _: KW_ONLY
    within: Struct | None = None

    def coerce(self, value: Any) -> Any:
        return str(value)

    def read(self, text: str) -> Any:
        return text

    def show(self, value: Any) -> str:
        return str(value)

    def from_mlir(self, text: str) -> Any:
        return self.read(text)

    def to_mlir(self, value: Any) -> str:
        return self.show(value)


@dataclass(frozen=True)
class Int(Field):
    width: str = "i64"

    def coerce(self, value: Any) -> int:
        bound = 2 ** (dtypes.BITS[self.width] - 1)
        if not -bound <= operator.index(value) < bound:
            raise Error(f"{value} is out of range for {self.width}")
        return operator.index(value)

    def read(self, text: str) -> int:
        if not _INTEGER.fullmatch(text):
            raise Error(f"expected an integer, found '{excerpt(text)}'")
        return int(text)

    def from_mlir(self, text: str) -> int:
        return self.read(text.partition(" : ")[0])

    def to_mlir(self, value: int) -> str:
        return str(value) if self.within else f"{value} : {self.width}"


class Float32(Field):
    """Held as its shortest exact text, so that NaN and -0.0 compare by their bits."""

    def coerce(self, value: Any) -> str:
        return show_number(np.frombuffer(parse_number(str(value), "f32"), np.float32)[0], "f32")

    def from_mlir(self, text: str) -> str:
        return text.partition(" : ")[0]

    def to_mlir(self, value: str) -> str:
        return f"{value} : f32"


class Bool(Field):
    def coerce(self, value: Any) -> bool:
        return bool(value)

    def read(self, text: str) -> bool:
        if text not in ("true", "false", ""):
            raise Error(f"expected true or false, found '{excerpt(text)}'")
        return text != "false"

    def show(self, value: bool) -> str:
        return "true" if value else "false"


class Flag(Bool):
    """A unit attribute: True where it is present, and None where it is not."""

    def coerce(self, value: Any) -> Any:
        return True if value else None

    def to_mlir(self, value: bool) -> str:
        return "unit"


class String(Field):
    def read(self, text: str) -> str:
        return unquote(text)

    def show(self, value: str) -> str:
        return quote(value)


class Symbol(Field):
    """The name of a function: `@name`."""

    def read(self, text: str) -> str:
        if not text.startswith("@"):
            raise Error(f"expected a name such as @f, found '{excerpt(text)}'")
        return read_name(text[1:])

    def show(self, value: str) -> str:
        return f"@{show_name(value)}"


@dataclass(frozen=True, kw_only=True)
class Enum(Field):
    """One of `choices`, which StableHLO writes `#stablehlo<kind CHOICE>`."""

    choices: tuple[str, ...]
    kind: str = ""
    dialect: str = "stablehlo"

    def coerce(self, value: Any) -> str:
        if value not in self.choices:
            raise Error(f"expected one of {', '.join(self.choices)}, found '{excerpt(str(value))}'")
        return str(value)

    def from_mlir(self, text: str) -> str:
        return text.rpartition(" ")[2].removesuffix(">")

    def to_mlir(self, value: str) -> str:
        return f"#{self.dialect}<{self.kind or self.name} {value}>"


@dataclass(frozen=True, kw_only=True)
class ListOf(Field):
    """A tuple of another kind, written `[a, b]` in both texts."""

    item: Field

    def coerce(self, value: Any) -> tuple[Any, ...]:
        return tuple([self.item.coerce(item) for item in value])

    def read(self, text: str) -> tuple[Any, ...]:
        return tuple([self.item.read(item) for item in split_list(text)])

    def show(self, value: tuple[Any, ...]) -> str:
        return f"[{', '.join(map(self.item.show, value))}]"

    def from_mlir(self, text: str) -> Any:
        return tuple([self.item.from_mlir(item) for item in split_list(text)])

    def to_mlir(self, value: tuple[Any, ...]) -> str:
        return f"[{', '.join(map(self.item.to_mlir, value))}]"


@dataclass(frozen=True, kw_only=True)
class Ints(ListOf):
    """`array<i64: 1, 2>` in StableHLO, or `[1, 2]` within a struct.

    Where leaving the attribute out means `neutral` in every place, import drops a list that says no more than that.
    """

    item: Field = Int("item")
    element: str = "i64"
    neutral: int | None = None

    def from_mlir(self, text: str) -> Any:
        values = self.read(text if self.within else f"[{text.partition(':')[2].removesuffix('>')}]")
        return None if self.neutral is not None and set(values) <= {self.neutral} else values

    def to_mlir(self, value: tuple[Any, ...]) -> str:
        if self.within:
            return self.show(value)
        return f"array<{self.element}: {self.show(value)[1:-1]}>" if value else f"array<{self.element}>"


@dataclass(frozen=True, kw_only=True)
class Bools(Ints):
    item: Field = Bool("item")  # noqa: RUF009
    element: str = "i1"


@dataclass(frozen=True, kw_only=True)
class IntRows(ListOf):
    """Rows of equal length, such as padding pairs: `dense<...> : tensor<Nx2xi64>` in StableHLO."""

    item: Field = Ints("row")
    columns_when_empty: int = 2
    neutral: int | None = None

    def coerce(self, value: Any) -> tuple[Any, ...]:
        rows = super().coerce(value)
        if len(set(map(len, rows))) > 1:
            raise Error("its rows differ in length")
        return rows

    def from_mlir(self, text: str) -> Any:
        rows = Dense.parse(text).to_array()
        if rows.ndim != 2 or max(rows.shape) * max(1, min(rows.shape)) > _MOST_TABLE_ENTRIES:
            raise Error(f"expected a small table of integers, found '{excerpt(text)}'")
        return None if self.neutral is not None and (rows == self.neutral).all() else tuple(rows.tolist())

    def to_mlir(self, value: tuple[Any, ...]) -> str:
        shape = (len(value), len(value[0]) if value else self.columns_when_empty)
        return repr(Dense.from_array(np.array(value, np.int64).reshape(shape)))


@dataclass(frozen=True, kw_only=True)
class Members(Field):
    """An optional struct, held as a tuple: `{a = 1, b = 2}` in lazy text, `prefix<a = 1, b = 2>` in StableHLO."""

    prefix: str
    members: tuple[Field, ...]

    def coerce(self, value: Any) -> tuple[Any, ...]:
        return tuple([member.coerce(item) for member, item in zip(self.members, value, strict=True)])

    def read(self, text: str) -> tuple[Any, ...]:
        entries, names = read_entries(split_list(text, "{")), [member.name for member in self.members]
        if entries.keys() != set(names):
            raise Error(f"expected the members {', '.join(names)}, found '{excerpt(text)}'")
        return tuple([member.read(entries[member.name]) for member in self.members])

    def show(self, value: tuple[Any, ...]) -> str:
        pairs = zip(self.members, value, strict=True)
        return f"{{{', '.join(f'{member.name} = {member.show(item)}' for member, item in pairs)}}}"

    def from_mlir(self, text: str) -> tuple[Any, ...]:
        return self.read(f"{{{text.removeprefix(self.prefix)[1:-1]}}}")

    def to_mlir(self, value: tuple[Any, ...]) -> str:
        return f"{self.prefix}<{self.show(value)[1:-1]}>"


class Elements(Field):
    """A constant tensor, held as a `Dense`."""

    def coerce(self, value: Any) -> Dense:
        return value if isinstance(value, Dense) else Dense.from_array(value)

    def read(self, text: str) -> Dense:
        return Dense.parse(text)


@dataclass(frozen=True)
class FromResult(Field):
    """What StableHLO states only in the result type. As an attribute, it lets the shape rule derive that type."""

    def from_types(self, operands: Sequence[Any], results: Sequence[Any]) -> Any:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class ResultShape(Ints, FromResult):
    result: int = 0

    def from_types(self, operands: Sequence[Type], results: Sequence[Tensor]) -> tuple[int, ...]:
        return results[self.result].shape


@dataclass(frozen=True, kw_only=True)
class ResultDtype(FromResult):
    """With the default `None`, it is left out when it is the first operand's dtype."""

    result: int = 0

    def coerce(self, value: Any) -> str:
        return Tensor((), str(value)).dtype

    def from_types(self, operands: Sequence[Tensor], results: Sequence[Tensor]) -> str | None:
        dtype = results[self.result].dtype
        return None if self.default is None and dtype == operands[0].dtype else dtype
