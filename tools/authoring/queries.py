"""What a pass often asks of a value or an op."""

from typing import Any

import numpy as np
from xdsl.ir import Operation, SSAValue
from xdsl.traits import SymbolTable

from lazyhlo.ir import dtypes, ops
from lazyhlo.ir.op import LazyOp, tensor_of
from lazyhlo.ir.types import Tensor, type_of
from lazyhlo.passes.analysis.cost import counter_of
from lazyhlo.passes.rewrites.folding import value_of

_REARRANGEMENTS = (ops.BroadcastInDimOp, ops.ConvertOp, ops.ReshapeOp, ops.TransposeOp)


def constant_of(value: SSAValue) -> np.ndarray[Any, Any] | None:
    """The elements of a value that is made of a constant alone, or of a small one made of several; otherwise None."""
    op: Any = value.owner
    if isinstance(op, ops.ConstantOp):
        return op.attrs.value.to_array()  # type: ignore[no-any-return]
    if isinstance(op, _REARRANGEMENTS) and (source := constant_of(op.operand)) is not None:
        type_ = tensor_of(value)
        if isinstance(op, ops.BroadcastInDimOp):
            added = [axis for axis in range(type_.rank) if axis not in op.broadcast_dimensions]
            source = source.transpose(np.argsort(op.broadcast_dimensions).astype(int))
            return np.broadcast_to(np.expand_dims(source, added), type_.shape)
        if isinstance(op, ops.TransposeOp):
            return source.transpose(op.permutation)
        # A float outside an integer's range converts as the compiler likes.
        if isinstance(op, ops.ReshapeOp) or type_.dtype not in dtypes.INTEGER:
            return source.reshape(type_.shape).astype(dtypes.NUMPY[type_.dtype], copy=False)
    return value_of(value) if isinstance(type_of(value), Tensor) else None


def trip_count(op: Operation) -> int | None:
    """How often the body of a `lazy.while` runs, if it counts from one constant to another; otherwise None."""
    counter = counter_of(op) if isinstance(op, ops.WhileOp) else None
    return counter.trips if counter else None


def callee_of(op: Operation) -> Any:
    """The `lazy.func` that a call or a composite names, with `.body` and `.returned`; for another op None."""
    return SymbolTable.lookup_symbol(op, getattr(op.attrs, op.callee)) if isinstance(op, LazyOp) and op.callee else None
