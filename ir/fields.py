"""The kinds of attribute that an op record can declare.

A field holds a plain, hashable Python value. It knows how that value is spelled in lazy text (`read`, `show`) and
in StableHLO (`from_mlir`, `to_mlir`).
"""

from __future__ import annotations

import operator
import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Generic, Self, TypeVar, cast, overload

import numpy as np
from xdsl.ir import Operation

from lazyhlo.ir import dtypes
from lazyhlo.ir.dense import Dense, parse_number, show_number
from lazyhlo.ir.errors import Error, excerpt
from lazyhlo.ir.text.syntax import quote, read_entries, read_name, show_name, split_list, unquote
from lazyhlo.ir.types import Tensor, Type

REQUIRED: Any = object()
_INTEGER = re.compile(r"-?[0-9]{1,20}")
_MOST_TABLE_ENTRIES = 2**20
_T = TypeVar("_T")


@dataclass(frozen=True)
class Struct:
    """A StableHLO attribute that holds several fields: `name = prefix<field = value, ...>`."""

    name: str
    prefix: str


@dataclass(frozen=True)
class Field(Generic[_T]):
    """The base of the kinds of attribute. A record that says `k = Int()` lets a pass read `op.k` and `op.attrs.k`.

    A value equal to the default is left out of lazy text. Only `None` is left out of StableHLO.
    """

    name: str = ""
    default: Any = REQUIRED
    _: KW_ONLY
    within: Struct | None = None

    def __set_name__(self, record: type, name: str) -> None:
        object.__setattr__(self, "name", self.name or name)

    @overload
    def __get__(self, op: Operation, record: type) -> _T: ...  # type: ignore[overload-overlap]
    @overload
    def __get__(self, op: object, record: type) -> Self: ...
    def __get__(self, op: Any, record: type) -> Any:
        return self if op is None else getattr(op.properties["attrs"].data, self.name)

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


def optional(field: Field[_T]) -> Field[_T | None]:
    """The same attribute, which is None when it is left out."""
    return cast("Field[_T | None]", replace(field, default=None))


class MlirText(Field[str]):
    """An attribute that is kept as it is written in StableHLO."""


@dataclass(frozen=True)
class Int(Field[int]):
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


class Float32(Field[str]):
    """Held as its shortest exact text, so that NaN and -0.0 compare by their bits."""

    def coerce(self, value: Any) -> str:
        return show_number(np.frombuffer(parse_number(str(value), "f32"), np.float32)[0], "f32")

    def from_mlir(self, text: str) -> str:
        return text.partition(" : ")[0]

    def to_mlir(self, value: str) -> str:
        return f"{value} : f32"


class Bool(Field[bool]):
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

    def from_mlir(self, text: str) -> bool:
        return text == "unit" or self.read(text)

    def to_mlir(self, value: bool) -> str:
        return "unit"


class String(Field[str]):
    def read(self, text: str) -> str:
        return unquote(text)

    def show(self, value: str) -> str:
        return quote(value)


class Symbol(Field[str]):
    """The name of a function: `@name`."""

    def read(self, text: str) -> str:
        if not text.startswith("@"):
            raise Error(f"expected a name such as @f, found '{excerpt(text)}'")
        return read_name(text[1:])

    def show(self, value: str) -> str:
        return f"@{show_name(value)}"


@dataclass(frozen=True, kw_only=True)
class Enum(Field[str]):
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
class ListOf(Field[tuple[_T, ...]]):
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
class Ints(ListOf[int]):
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
class IntRows(ListOf[tuple[int, ...]]):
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
class Members(Field[tuple[Any, ...]]):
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


class Elements(Field[Dense]):
    """A constant tensor, held as a `Dense`."""

    def coerce(self, value: Any) -> Dense:
        return value if isinstance(value, Dense) else Dense.from_array(value)

    def read(self, text: str) -> Dense:
        return Dense.parse(text)


class FromResult:
    """What StableHLO states only in the result type. As an attribute, it lets the shape rule derive that type."""

    def from_types(self, operands: Sequence[Any], results: Sequence[Any]) -> Any:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class ResultShape(Ints, FromResult):
    result: int = 0

    def from_types(self, operands: Sequence[Type], results: Sequence[Tensor]) -> tuple[int, ...]:
        return results[self.result].shape


@dataclass(frozen=True, kw_only=True)
class ResultDtype(Field[str], FromResult):
    """With the default `None`, it is left out when it is the first operand's dtype."""

    result: int = 0

    def coerce(self, value: Any) -> str:
        return Tensor((), str(value)).dtype

    def from_types(self, operands: Sequence[Tensor], results: Sequence[Tensor]) -> str | None:
        dtype = results[self.result].dtype
        return None if self.default is None and dtype == operands[0].dtype else dtype
