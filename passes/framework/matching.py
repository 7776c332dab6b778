"""The questions that a rule asks about the ops around its own."""

from itertools import islice
from typing import Any, TypeVar

import numpy as np
from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Operation, Region, SSAValue

from lazyhlo.ir import dtypes, ops
from lazyhlo.ir.module import walk
from lazyhlo.ir.op import LazyOp, tensor_of
from lazyhlo.ir.ops.elementwise import ElementwiseOp
from lazyhlo.ir.xdsl_adapter import ops_of

_Op = TypeVar("_Op", bound=LazyOp)
_COMMUTATIVE = (ops.AddOp, ops.MultiplyOp, ops.MaximumOp, ops.MinimumOp, ops.AndOp, ops.OrOp, ops.XorOp)
_NOTE = "lazy.note."


def made_by(value: SSAValue, record: type[_Op]) -> _Op | None:
    """The op that gives `value`, if it is a `record` and has no extra attributes, which a rule might lose."""
    owner = value.owner
    return owner if isinstance(owner, record) and not owner.attrs.extra else None


def users_of(value: SSAValue) -> list[Any]:
    return list(dict.fromkeys(use.operation for use in value.uses))


def has_more_uses(value: SSAValue, limit: int) -> bool:
    """A rule that each user of a value tries, and that looks at all the others, asks this first to stay linear."""
    return next(islice(value.uses, limit, None), None) is not None


def only_user(value: SSAValue, record: type[_Op]) -> _Op | None:
    user = value.get_user_of_unique_use()
    return user if isinstance(user, record) and not user.attrs.extra else None


def splat_of(value: SSAValue) -> np.ndarray[Any, Any] | None:
    """The one element that a constant, or a broadcast of it, holds everywhere."""
    owner: Any = value.owner
    if type(owner) is ops.BroadcastInDimOp:
        owner = owner.operand.owner
    if isinstance(owner, ops.ConstantOp) and owner.attrs.value.is_splat:
        return np.frombuffer(owner.attrs.value.data, dtypes.NUMPY[owner.attrs.value.type.dtype]).reshape(())
    return None


def is_all(value: SSAValue, number: float) -> bool:
    element = splat_of(value)
    return element is not None and bool(element == number)


def combiner_of(region: Region) -> Any:
    """The record of the one op by which a region combines its two arguments, such as `AddOp`, or None."""
    block: Any = region.block
    op, end = block.first_op, block.last_op
    if op.next_op is end and len(block.args) == 2 and tuple(end.operands) == tuple(op.results):
        return type(op) if set(op.operands) == set(block.args) and type(op) in _COMMUTATIVE else None
    return None


def is_elementwise(region: Region) -> bool:
    """Whether a region only computes scalars from its own scalars, so that it could run on whole arrays."""
    inner = ops_of(region.block)
    body = inner[:-1]
    defined = {*region.block.args, *(value for op in body for value in op.results)}
    are_plain = all(isinstance(op, ElementwiseOp | ops.ConstantOp) and not tensor_of(op.result).rank for op in body)
    return are_plain and all(defined.issuperset(op.operands) for op in inner)


def is_inside(value: SSAValue, outer: Operation) -> bool:
    """Whether `value` is defined in one of the regions of `outer`."""
    return value.owner is not outer and outer.is_ancestor(value.owner)


def note(op: Operation, text: str) -> None:
    """Leave a mark on `op`, by which a rule knows its own work. `forget_notes` removes all."""
    op.attributes[_NOTE + text] = UnitAttr()


def has_note(op: Operation, text: str) -> bool:
    return _NOTE + text in op.attributes


def forget_notes(root: Operation) -> None:
    for op in walk(root):
        if op.attributes:
            op.attributes = {name: value for name, value in op.attributes.items() if not name.startswith(_NOTE)}
