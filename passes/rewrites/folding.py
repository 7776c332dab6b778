"""Small constants, computed with NumPy. Only ops whose result IEEE 754 or two's complement fixes are folded."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from lazyhlo.ir import dtypes, ops
from lazyhlo.ir.op import LazyOp, tensor_of
from lazyhlo.ir.ops.elementwise import ElementwiseOp
from lazyhlo.passes.framework.building import Build, shape_of
from lazyhlo.passes.framework.rules import Family

family = Family()
Array = np.ndarray[Any, Any]

# A larger constant costs more to print and parse than XLA takes to compute it.
_MOST_ELEMENTS = 256
_MOST_DEPTH = 12
_NATIVE = {name for name in dtypes.INTEGER if dtypes.BITS[name] >= 8} | {"i1", "f32", "f64"}
_COMPARISONS = {"EQ": "equal", "NE": "not_equal", "GE": "greater_equal", "GT": "greater", "LE": "less_equal"}


def _compare(op: Any, x: Array, y: Array) -> Array | None:
    return (
        None
        if op.compare_type == "TOTALORDER"
        else getattr(np, _COMPARISONS.get(op.comparison_direction, "less"))(x, y)
    )


def _broadcast(op: Any, x: Array) -> Array:
    added = [axis for axis in range(len(op.shape)) if axis not in op.broadcast_dimensions]
    order = np.argsort(op.broadcast_dimensions).astype(int)
    return np.broadcast_to(np.expand_dims(x.transpose(order), added), op.shape)


def _for_kinds(kinds: str, function: Callable[..., Array]) -> Callable[..., Array | None]:
    return lambda op, *operands: function(*operands) if operands[0].dtype.kind in kinds else None


_EVALUATORS: dict[type[LazyOp], Callable[..., Array | None]] = {
    ops.AddOp: _for_kinds("iuf", np.add),
    ops.SubtractOp: _for_kinds("iuf", np.subtract),
    ops.MultiplyOp: _for_kinds("iuf", np.multiply),
    ops.DivideOp: _for_kinds("f", np.divide),
    ops.NegateOp: _for_kinds("iuf", np.negative),
    ops.SqrtOp: _for_kinds("f", np.sqrt),
    ops.MaximumOp: _for_kinds("iu", np.maximum),
    ops.MinimumOp: _for_kinds("iu", np.minimum),
    ops.AndOp: _for_kinds("iub", np.bitwise_and),
    ops.OrOp: _for_kinds("iub", np.bitwise_or),
    ops.XorOp: _for_kinds("iub", np.bitwise_xor),
    ops.NotOp: _for_kinds("iub", np.invert),
    ops.CompareOp: _compare,
    ops.SelectOp: lambda op, *operands: np.where(*operands),
    ops.ConvertOp: lambda op, x: None if x.dtype.kind == "f" and op.dtype in dtypes.INTEGER else x,
    ops.ReshapeOp: lambda op, x: x.reshape(op.shape),
    ops.TransposeOp: lambda op, x: x.transpose(op.permutation),
    ops.SliceOp: lambda op, x: x[tuple(map(slice, op.start_indices, op.limit_indices, op.strides))],
    ops.ConcatenateOp: lambda op, *parts: np.concatenate(parts, op.dimension),
}
# These stay ops, which other rules see through, but their values can be asked for.
_GENERATORS: dict[type[LazyOp], Callable[..., Array | None]] = {
    ops.ConstantOp: lambda op: op.attrs.value.to_array(),
    ops.BroadcastInDimOp: _broadcast,
    ops.IotaOp: lambda op: np.indices(op.shape)[op.iota_dimension],
}


@family.rule(*_EVALUATORS)
def fold_constants(op: LazyOp, build: Build) -> SSAValue | None:
    """An op on small constants is a constant."""
    if any(type(operand.owner) not in _GENERATORS for operand in op.operands):
        return None
    value = value_of(op.result)
    return None if value is None else build(ops.ConstantOp, value=value)


@family.rule(ops.ConstantOp)
def shrink_splat(op: ops.ConstantOp, build: Build) -> SSAValue | None:
    """A constant with one element everywhere is a broadcast scalar."""
    value = op.attrs.value
    if not value.is_splat or not value.type.rank:
        return None
    return build.broadcast(build(ops.ConstantOp, value=value.to_array().flat[:1].reshape(())), value.type.shape)


def value_of(value: SSAValue, given: Mapping[SSAValue, Array] | None = None) -> Array | None:
    """The elements of a small value that depends on nothing but constants and the `given` values.

    A scalar may be given as a vector of cases. The answer then has one for each, if only scalars are on the way.
    """
    return _evaluate(value, dict(given or {}), _MOST_DEPTH)


def _evaluate(value: SSAValue, known: dict[SSAValue, Any], depth: int) -> Array | None:
    if value not in known:
        op: Any = value.owner
        evaluator = _EVALUATORS.get(type(op)) or _GENERATORS.get(type(op))
        if not evaluator or not depth or (type_ := tensor_of(value)).size > _MOST_ELEMENTS:
            return None
        if max(type_.shape, default=0) > _MOST_ELEMENTS:
            return None
        operands = [_evaluate(operand, known, depth - 1) for operand in op.operands]
        known[value] = None
        is_known = not any(operand is None for operand in operands)
        if is_known and type_.dtype in _NATIVE and (_is_on_scalars(op) or _have_their_shapes(op, operands)):
            with np.errstate(all="ignore"):
                result = evaluator(op, *operands)
                known[value] = None if result is None else np.asarray(result).astype(dtypes.NUMPY[type_.dtype])
    return known[value]


def _is_on_scalars(op: LazyOp) -> bool:
    return isinstance(op, ElementwiseOp) and not tensor_of(op.result).rank


def _have_their_shapes(op: LazyOp, operands: list[Any]) -> bool:
    return all(array.shape == shape_of(value) for array, value in zip(operands, op.operands, strict=True))
