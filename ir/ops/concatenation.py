"""Joining tensors."""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from lazyhlo.ir import dtypes
from lazyhlo.ir.attrs import Attrs
from lazyhlo.ir.dimensions import DimensionRule, aligned
from lazyhlo.ir.errors import require
from lazyhlo.ir.fields import Int
from lazyhlo.ir.op import Emit, LazyOp, Operands, Regions, Results, tensor_of
from lazyhlo.ir.operands import OperandGroup
from lazyhlo.ir.ops.constraints import check_dimension, check_same_dtype, check_some_operands, resized, sizes_except
from lazyhlo.ir.ops.conversion import ConvertOp


class ConcatenateOp(LazyOp):
    """Joins its operands along `dimension`."""

    name = "lazy.concatenate"
    inputs = OperandGroup()
    dimension = Int()

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        check_some_operands(operands)
        first, dimension = operands[0], attrs.dimension
        check_dimension("dimension", dimension, first)
        others = sizes_except(first.shape, [dimension])
        for operand in dict.fromkeys(operands):
            check_same_dtype("its operands", [first, operand])
            fits = operand.rank == first.rank and sizes_except(operand.shape, [dimension]) == others
            require(fits, f"joins {first} and {operand}, which may differ only in dimension {dimension}")
        return [resized(first, dimension, sum(operand.shape[dimension] for operand in operands))]

    @classmethod
    def decompose(cls, emit: Emit, operands: Sequence[SSAValue], attrs: Attrs) -> Sequence[SSAValue] | None:
        # jaxlib 0.10 aborts when it concatenates 2-bit integers.
        dtype = tensor_of(operands[0]).dtype
        if dtypes.BITS[dtype] != 2:
            return None
        widened = [emit(ConvertOp, operand, dtype="i8")[0] for operand in operands]
        return emit(ConvertOp, *emit(cls, *widened, dimension=attrs.dimension, extra=attrs.extra), dtype=dtype)

    def dimension_rule(self) -> DimensionRule:
        return aligned(self, whole=[self.dimension])
