"""Changing the dtype or the precision of elements."""

from lazyhlo.ir import dtypes
from lazyhlo.ir.attrs import Attrs
from lazyhlo.ir.dimensions import DimensionRule, aligned
from lazyhlo.ir.errors import require
from lazyhlo.ir.fields import Int, ResultDtype
from lazyhlo.ir.op import LazyOp, Operands, Regions, Results, tensor_of
from lazyhlo.ir.operands import Operand
from lazyhlo.ir.ops.constraints import check_at_least
from lazyhlo.ir.ops.elementwise import UnaryOp
from lazyhlo.ir.types import Tensor


class ConvertOp(UnaryOp):
    """The same values as `dtype`. Floats become integers by truncation."""

    name = "lazy.convert"
    dtype = ResultDtype()

    @classmethod
    def result_dtype(cls, operands: Operands, attrs: Attrs) -> str:
        return attrs.dtype


class BitcastConvertOp(LazyOp):
    """The same bits as `dtype`. A narrower dtype adds a last dimension, and a wider one consumes it."""

    name = "lazy.bitcast_convert"
    operand = Operand()
    dtype = ResultDtype()

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        (operand,), dtype = operands, attrs.dtype
        same_kind = (operand.dtype in dtypes.COMPLEX) == (dtype in dtypes.COMPLEX)
        require(same_kind, f"cannot turn {operand} into {dtype}: both or neither must be complex")
        source, target = dtypes.BITS[operand.dtype], dtypes.BITS[dtype]
        if source >= target:
            return [Tensor(operand.shape if source == target else (*operand.shape, source // target), dtype)]
        parts = target // source
        require(operand.shape[-1:] == (parts,), f"needs a last dimension of {parts} to make {dtype}, but has {operand}")
        return [Tensor(operand.shape[:-1], dtype)]

    def dimension_rule(self) -> DimensionRule:
        ranks = tensor_of(self.operand).rank, tensor_of(self.result).rank
        return aligned(self, whole=range(min(ranks), max(ranks)))


class ReducePrecisionOp(UnaryOp):
    """Rounds to a float of the given widths, and keeps the dtype."""

    name = "lazy.reduce_precision"
    accepts = dtypes.FLOAT
    exponent_bits = Int(width="i32")
    mantissa_bits = Int(width="i32")

    @classmethod
    def result_dtype(cls, operands: Operands, attrs: Attrs) -> str:
        check_at_least("exponent_bits", [attrs.exponent_bits], 1)
        check_at_least("mantissa_bits", [attrs.mantissa_bits], 0)
        return super().result_dtype(operands, attrs)
