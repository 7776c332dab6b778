"""Factorising and solving. The last two dimensions are the matrix, and the others a batch."""

from collections.abc import Sequence
from typing import Any

from lazyhlo.ir.attrs import Attrs
from lazyhlo.ir.dimensions import DimensionRule, aligned
from lazyhlo.ir.errors import require
from lazyhlo.ir.fields import Bool, Enum
from lazyhlo.ir.op import LazyOp, Operands, Regions, Results, tensor_of
from lazyhlo.ir.operands import Operand
from lazyhlo.ir.ops.constraints import INEXACT, check_dtype, check_same_dtype
from lazyhlo.ir.ops.dot import check_paired
from lazyhlo.ir.types import Tensor


class CholeskyOp(LazyOp):
    """The lower or the upper Cholesky factor. The other triangle of the result is unspecified."""

    name = "lazy.cholesky"
    a = Operand()
    lower = Bool(default=False)

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        _check_square(operands[0])
        return operands

    @classmethod
    def flops(cls, operands: Operands, attrs: Attrs, results: Sequence[Any]) -> int:
        return operands[0].shape[-1] * operands[0].size // 3

    def dimension_rule(self) -> DimensionRule:
        rank = tensor_of(self.a).rank
        return aligned(self, whole=[rank - 2, rank - 1])


class TriangularSolveOp(LazyOp):
    """From a triangular `a` and `b`, the `x` for which `a x = b`, or `x a = b` if not `left_side`."""

    name = "lazy.triangular_solve"
    a = Operand()
    b = Operand()
    left_side = Bool()
    lower = Bool()
    unit_diagonal = Bool(default=False)
    transpose_a = Enum(default="NO_TRANSPOSE", choices=("NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"), kind="transpose")

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        a, b = operands
        _check_square(a)
        check_same_dtype("its operands", operands)
        require(a.rank == b.rank and a.shape[:-2] == b.shape[:-2], f"needs the same batch dimensions in {a} and {b}")
        check_paired("solves", a, [a.rank - 1], b, [b.rank - 2 if attrs.left_side else b.rank - 1])
        return [b]

    @classmethod
    def flops(cls, operands: Operands, attrs: Attrs, results: Sequence[Any]) -> int:
        return 2 * operands[0].shape[-1] * operands[1].size

    def dimension_rule(self) -> DimensionRule:
        batch = range(tensor_of(self.a).rank - 2)
        b = [*batch, *("kj" if self.left_side else "jk")]
        return DimensionRule(self, [[*batch, None, None], b], [b], whole="k")


def _check_square(matrix: Tensor) -> None:
    check_dtype("its matrix", matrix, INEXACT)
    require(matrix.rank >= 2 and matrix.shape[-1] == matrix.shape[-2], f"needs square matrices, but has {matrix}")
