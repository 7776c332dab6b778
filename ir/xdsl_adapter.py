"""The only code that touches xDSL's private fields, to build and edit IR several times faster than its API does."""

import gc
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from operator import attrgetter
from typing import Any, TypeVar

from xdsl.dialects.builtin import FileLineColLoc, IntAttr, LocationAttr, NameLoc, StringAttr, UnknownLoc
from xdsl.ir import Attribute, Block, Operation, OpResult, Region, SSAValue, SSAValues, Use
from xdsl.parser import Parser

from lazyhlo.ir.errors import Position

NO_LOCATION = UnknownLoc()
_Op = TypeVar("_Op", bound=Operation)
_new = object.__new__
_file_attr = lru_cache(maxsize=1024)(StringAttr)
_column_attr = lru_cache(maxsize=1024)(IntAttr)


class _Result(OpResult):
    # xDSL also goes by identity, but in Python, which makes a dictionary of values three times slower.
    __hash__ = object.__hash__
    __eq__ = object.__eq__


def new_op(
    cls: type[_Op],
    operands: Sequence[SSAValue],
    result_types: Sequence[Attribute],
    properties: dict[str, Attribute],
    regions: Sequence[Region],
    location: LocationAttr,
) -> _Op:
    op = _new(cls)
    op._operands = SSAValues(operands)
    uses = []
    for index, operand in enumerate(operands):
        following = operand.first_use
        operand.first_use = use = Use(op, index, None, following)
        if following is not None:
            following._prev_use = use
        uses.append(use)
    op._operand_uses = tuple(uses)
    if len(result_types) == 1:
        op.results = SSAValues((_Result(result_types[0], op, 0),))
    else:
        op.results = SSAValues([_Result(type_, op, index) for index, type_ in enumerate(result_types)])
    op.properties = properties
    op.attributes = {}
    op.location = location
    for region in regions:
        op.add_region(region)
    return op


def add_results(op: Operation, types: Iterable[Attribute]) -> None:
    op.results = SSAValues([_Result(type_, op, index) for index, type_ in enumerate(types)])


def append_op(block: Block, op: Operation) -> None:
    op.parent = block
    last = block._last_op
    if last is None:
        block._first_op = op
    else:
        last._next_op, op._prev_op = op, last
    block._last_op = op


def erase_op(op: Operation) -> None:
    """Remove an op whose results are, or are about to be, unused."""
    block, before, after = op.parent, op._prev_op, op._next_op
    assert block is not None
    if before is None:
        block._first_op = after
    else:
        before._next_op = after
    if after is None:
        block._last_op = before
    else:
        after._prev_op = before
    op.parent = op._prev_op = op._next_op = None
    for operand, use in zip(op._operands, op._operand_uses, strict=True):
        operand.remove_use(use)
    op._operand_uses = ()
    for region in op.regions:
        region.drop_all_references()


def replace_operands(op: Operation, replacements: Mapping[SSAValue, SSAValue]) -> None:
    operands = list(op._operands)
    for use in op._operand_uses:
        old = operands[use._index]
        if old in replacements:
            old.remove_use(use)
            operands[use._index] = new = replacements[old]
            new.add_use(use)
    op._operands = SSAValues(operands)


def ops_of(block: Block) -> list[Any]:
    """The ops of `block` as a new list, so that the block may be edited during a loop over them."""
    ops = []
    op = block._first_op
    while op is not None:
        ops.append(op)
        op = op._next_op
    return ops


operands_of: Callable[[Operation], tuple[SSAValue, ...]] = attrgetter("_operands")
name_of: Callable[[SSAValue], str | None] = attrgetter("_name")
type_attr_of: Callable[[SSAValue], Attribute] = attrgetter("_type")


def set_type(value: SSAValue, type_: Attribute) -> None:
    value._type = type_


def set_name(value: SSAValue, name: str | None) -> None:
    """Name a value. Unlike xDSL's `name_hint`, this keeps a numeric suffix such as `_1`."""
    value._name = name


def location_at(file: str, line: int, column: int) -> LocationAttr:
    location, line_attr, column_attr = _new(FileLineColLoc), _new(IntAttr), _column_attr(column)
    assign = object.__setattr__
    assign(line_attr, "data", line)
    assign(location, "filename", _file_attr(file))
    assign(location, "line", line_attr)
    assign(location, "column", column_attr)
    return location


def with_scope(location: LocationAttr, scope: str) -> LocationAttr:
    """The position of `location` in this scope, or in none for ""."""
    place: Any = location.location if isinstance(location, NameLoc) else location
    if not scope:
        return place if isinstance(place, FileLineColLoc) else NO_LOCATION
    named = _new(NameLoc)
    object.__setattr__(named, "desc", _file_attr(scope))
    object.__setattr__(named, "location", place)
    return named


def scope_at(location: LocationAttr) -> str:
    return location.desc.data if type(location) is NameLoc else ""


def position_at(location: Any) -> Position | None:
    if type(location) is NameLoc:
        location = location.location
    if isinstance(location, FileLineColLoc):
        return Position(location.filename.data, location.line.data, location.column.data)
    return None


def position_of(op: Operation | None) -> Position | None:
    """Where `op` came from, or failing that, the nearest op around it."""
    while op is not None:
        if position := position_at(op.location):
            return position
        op = op.parent_op()
    return None


def resume_parser(parser: Parser, offset: int) -> None:
    parser._resume_from(offset)


@contextmanager
def paused_gc() -> Iterator[None]:
    """Switch the cycle collector off while a graph is built, which halves the time.

    The collector is the whole process's, so it is left alone when another thread could notice, or change it meanwhile.
    """
    pauses = gc.isenabled() and threading.active_count() == 1
    try:
        if pauses:
            gc.disable()
        yield
    finally:
        if pauses:
            gc.enable()
