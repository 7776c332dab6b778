"""The base of the ops that work element by element, and their broadcasting."""

from collections.abc import Sequence
from typing import Any, ClassVar

from xdsl.ir import SSAValue

from lazyhlo.ir import dtypes
from lazyhlo.ir.attrs import Attrs
from lazyhlo.ir.dimensions import DimensionRule, broadcast_labels, shapes_of
from lazyhlo.ir.errors import ConstraintError
from lazyhlo.ir.op import Emit, LazyOp, Operands, Regions, Results, tensor_of
from lazyhlo.ir.operands import Operand
from lazyhlo.ir.ops.constraints import check_dtype, check_same_dtype
from lazyhlo.ir.ops.shapes import BroadcastInDimOp
from lazyhlo.ir.types import Tensor, show_types


class ElementwiseOp(LazyOp):
    """Operands broadcast as in NumPy, and have one dtype: nothing is promoted."""

    accepts: ClassVar[frozenset[str]] = dtypes.ALL
    flops_per_element: ClassVar[int] = 1
    scalar_operands: ClassVar[tuple[int, ...]] = ()
    """The operands that StableHLO itself takes as scalars, so that they need no broadcast."""

    @classmethod
    def result_dtype(cls, operands: Operands, attrs: Attrs) -> str:
        check_same_dtype("its operands", operands)
        check_dtype("its operands" if len(operands) > 1 else "its operand", operands[0], cls.accepts)
        return operands[0].dtype

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        shape = broadcast_shapes([operand.shape for operand in operands])
        if shape is None:
            raise ConstraintError(f"cannot broadcast {show_types(operands)} to one shape")
        return [Tensor(shape, cls.result_dtype(operands, attrs))]

    @classmethod
    def flops(cls, operands: Operands, attrs: Attrs, results: Sequence[Any]) -> int:
        return cls.flops_per_element * results[0].size

    @classmethod
    def decompose(cls, emit: Emit, operands: Sequence[SSAValue], attrs: Attrs) -> Sequence[SSAValue] | None:
        shapes = [tensor_of(operand).shape for operand in operands]
        if shapes.count(shapes[0]) == len(shapes):
            return None
        shape = broadcast_shapes(shapes) or ()
        full = [
            operand if index in cls.scalar_operands and not shapes[index] else broadcast_to(emit, operand, shape)
            for index, operand in enumerate(operands)
        ]
        if full == list(operands):
            return None
        return emit(cls, *full, extra=attrs.extra, **attrs.as_keywords())

    def dimension_rule(self) -> DimensionRule:
        shape = tensor_of(self.result).shape
        operands = [trailing_labels(operand, shape) for operand in shapes_of(self.operands)]
        return DimensionRule(self, operands, [range(len(shape))])


class UnaryOp(ElementwiseOp):
    operand = Operand()


class BinaryOp(ElementwiseOp):
    lhs = Operand()
    rhs = Operand()


def broadcast_shapes(shapes: Sequence[tuple[int, ...]]) -> tuple[int, ...] | None:
    """The shape that NumPy would broadcast these to, if there is one."""
    result = [1] * max(map(len, shapes))
    for shape in shapes:
        for dimension, size in enumerate(shape, len(result) - len(shape)):
            if result[dimension] == 1:
                result[dimension] = size
            elif size not in (1, result[dimension]):
                return None
    return tuple(result)


def broadcast_to(emit: Emit, value: SSAValue, shape: tuple[int, ...]) -> SSAValue:
    tensor = tensor_of(value)
    if tensor.shape == shape:
        return value
    dimensions = range(len(shape) - tensor.rank, len(shape))
    return emit(BroadcastInDimOp, value, shape=shape, broadcast_dimensions=dimensions)[0]


def trailing_labels(shape: Sequence[int], result: Sequence[int]) -> list[Any]:
    """Labels for an operand that NumPy would broadcast to `result`, whose dimensions are labelled by number."""
    return broadcast_labels(shape, range(len(result) - len(shape), len(result)), result)
