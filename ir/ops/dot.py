"""Matrix products."""

import math
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from xdsl.ir import SSAValue

from lazyhlo.ir import dtypes
from lazyhlo.ir.attrs import Attrs
from lazyhlo.ir.dimensions import DimensionRule, Labels, shapes_of
from lazyhlo.ir.errors import ConstraintError, require
from lazyhlo.ir.fields import Bool, Enum, Field, Int, Ints, ListOf, Members, ResultDtype, Struct, optional
from lazyhlo.ir.op import Emit, LazyOp, Operands, Regions, Results, tensor_of
from lazyhlo.ir.operands import Operand
from lazyhlo.ir.ops.arithmetic import AddOp
from lazyhlo.ir.ops.constraints import check_at_least, check_dimensions, check_same_dtype, sizes_at, sizes_except
from lazyhlo.ir.ops.elementwise import broadcast_shapes, broadcast_to, trailing_labels
from lazyhlo.ir.types import Tensor

_DOT = Struct("dot_dimension_numbers", "#stablehlo.dot")
_FLOAT_TYPES = (*sorted(dtypes.FLOAT), "tf32")
_ALGORITHM_COUNTS = ("lhs_component_count", "rhs_component_count", "num_primitive_operations")
_ALGORITHM = Members(
    "algorithm",
    prefix="#stablehlo.dot_algorithm",
    members=(
        *[Enum(f"{part}_type", choices=_FLOAT_TYPES) for part in ("lhs_precision", "rhs_precision", "accumulation")],
        *map(Int, _ALGORITHM_COUNTS),
        Bool("allow_imprecise_accumulation"),
    ),
)


def precisions(dialect: str) -> Field[tuple[str, ...]]:
    precision = Enum("precision", choices=("DEFAULT", "HIGH", "HIGHEST"), dialect=dialect)
    return ListOf("precision_config", ("DEFAULT", "DEFAULT"), item=precision)


PRECISION_CONFIG = precisions("stablehlo")
PRODUCT_DTYPE = optional(ResultDtype("dtype"))


class DotGeneralOp(LazyOp):
    """Sums products over the contracting dimensions. The result has the batch dimensions, then lhs's, then rhs's."""

    name = "lazy.dot_general"
    lhs = Operand()
    rhs = Operand()
    lhs_batching_dimensions = Ints(default=(), within=_DOT)
    rhs_batching_dimensions = Ints(default=(), within=_DOT)
    lhs_contracting_dimensions = Ints(default=(), within=_DOT)
    rhs_contracting_dimensions = Ints(default=(), within=_DOT)
    precision_config = PRECISION_CONFIG
    algorithm = optional(_ALGORITHM)
    dtype = PRODUCT_DTYPE

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        batch, rows, columns = dot_shape(operands[0], operands[1], attrs)
        if attrs.algorithm:
            check_at_least("the algorithm's counts", attrs.algorithm[3:6], 1)
            precision = ", ".join(attrs.precision_config)
            require(set(attrs.precision_config) <= {"DEFAULT"}, f"has both an algorithm and the precision {precision}")
        return [Tensor(batch + rows + columns, product_dtype(operands, attrs))]

    @classmethod
    def flops(cls, operands: Operands, attrs: Attrs, results: Sequence[Any]) -> int:
        return 2 * results[0].size * math.prod(sizes_at(operands[0], attrs.lhs_contracting_dimensions))

    def dimension_rule(self) -> DimensionRule:
        lhs, rhs, result = dot_labels(self)
        return product_rule(self, [lhs, rhs], result, self.lhs_contracting_dimensions)


class MatmulOp(LazyOp):
    """NumPy's `matmul`: a vector counts as a row or a column, and batch dimensions broadcast."""

    name = "lazy.matmul"
    counterpart = None
    lhs = Operand()
    rhs = Operand()
    precision_config = PRECISION_CONFIG
    dtype = PRODUCT_DTYPE

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        lhs, rhs = operands
        require(lhs.rank and rhs.rank, f"takes no scalars, but has {lhs} and {rhs}")
        check_paired("contracts", lhs, [lhs.rank - 1], rhs, [max(rhs.rank - 2, 0)])
        check_same_dtype("its operands", operands)
        batch = broadcast_shapes([lhs.shape[:-2], rhs.shape[:-2]])
        if batch is None:
            raise ConstraintError(f"cannot broadcast the batch dimensions of {lhs} and {rhs}")
        columns = rhs.shape[-1:] if rhs.rank > 1 else ()
        return [Tensor(batch + lhs.shape[-2:-1] + columns, product_dtype(operands, attrs))]

    @classmethod
    def flops(cls, operands: Operands, attrs: Attrs, results: Sequence[Any]) -> int:
        return 2 * results[0].size * operands[0].shape[-1]

    @classmethod
    def decompose(cls, emit: Emit, operands: Sequence[SSAValue], attrs: Attrs) -> Sequence[SSAValue] | None:
        lhs, rhs = map(tensor_of, operands)
        batch: tuple[int, ...] = ()
        # Otherwise dot_general's own order of dimensions is already NumPy's, and nothing need be repeated.
        if lhs.rank > 1 and rhs.rank > 2:
            batch = broadcast_shapes([lhs.shape[:-2], rhs.shape[:-2]]) or ()
            operands = [broadcast_to(emit, operand, batch + tensor_of(operand).shape[-2:]) for operand in operands]
            lhs, rhs = map(tensor_of, operands)
        return emit(
            DotGeneralOp,
            *operands,
            lhs_batching_dimensions=range(len(batch)),
            rhs_batching_dimensions=range(len(batch)),
            lhs_contracting_dimensions=[lhs.rank - 1],
            rhs_contracting_dimensions=[max(rhs.rank - 2, 0)],
            precision_config=attrs.precision_config,
            dtype=attrs.dtype,
            extra=attrs.extra,
        )

    def dimension_rule(self) -> DimensionRule:
        lhs, rhs, result = shapes_of([self.lhs, self.rhs, self.result])
        rows, columns = ["i"] * (len(lhs) > 1), ["j"] * (len(rhs) > 1)
        batch = result[: len(result) - len(rows + columns)]
        operands = [*trailing_labels(lhs[:-2], batch), *rows, "k"], [*trailing_labels(rhs[:-2], batch), "k", *columns]
        return product_rule(self, operands, [*range(len(batch)), *rows, *columns], "k")


def dot_shape(lhs: Tensor, rhs: Tensor, attrs: Attrs) -> tuple[list[int], list[int], list[int]]:
    """The sizes of the batch dimensions, and of the free dimensions of each side."""
    lhs_used = attrs.lhs_batching_dimensions + attrs.lhs_contracting_dimensions
    rhs_used = attrs.rhs_batching_dimensions + attrs.rhs_contracting_dimensions
    check_dimensions("lhs_batching_dimensions + lhs_contracting_dimensions", lhs_used, lhs.rank, lhs)
    check_dimensions("rhs_batching_dimensions + rhs_contracting_dimensions", rhs_used, rhs.rank, rhs)
    check_paired("batches", lhs, attrs.lhs_batching_dimensions, rhs, attrs.rhs_batching_dimensions)
    check_paired("contracts", lhs, attrs.lhs_contracting_dimensions, rhs, attrs.rhs_contracting_dimensions)
    batch = sizes_at(lhs, attrs.lhs_batching_dimensions)
    return batch, sizes_except(lhs.shape, lhs_used), sizes_except(rhs.shape, rhs_used)


def check_paired(verb: str, lhs: Tensor, lefts: Sequence[int], rhs: Tensor, rights: Sequence[int]) -> None:
    require(
        len(lefts) == len(rights),
        f"{verb} dimensions {list(lefts)} of {lhs} with {list(rights)} of {rhs}, but they differ in number",
    )
    for left, right in zip(lefts, rights, strict=True):
        require(
            lhs.shape[left] == rhs.shape[right],
            f"{verb} dimension {left} of {lhs} with dimension {right} of {rhs}, "
            f"but {lhs.shape[left]} != {rhs.shape[right]}",
        )


def product_dtype(operands: Operands, attrs: Attrs) -> str:
    count = len(attrs.precision_config)
    require(count <= 2, f"takes one precision for each of its two operands, but has {count}")
    return attrs.dtype or operands[0].dtype


def product_rule(
    op: LazyOp, operands: Iterable[Labels], result: Labels, summed: Collection[Any], **options: Any
) -> DimensionRule:
    """The rule of a sum of products. Both sides are padded with zeros, because zero times infinity is NaN."""
    return DimensionRule(op, operands, [result], reduced=summed, combiner=AddOp, neutral={0: 0, 1: 0}, **options)


def dot_labels(op: LazyOp) -> tuple[list[Any], list[Any], list[Any]]:
    """Labels for the two sides and the result of a product. Those that lhs has are the numbers of its dimensions."""
    attrs, (lhs, rhs) = op.attrs, shapes_of(op.operands[:2])
    lefts = attrs.lhs_batching_dimensions + attrs.lhs_contracting_dimensions
    paired = dict(zip(attrs.rhs_batching_dimensions + attrs.rhs_contracting_dimensions, lefts, strict=True))
    left, right = list(range(len(lhs))), [paired.get(dimension, f"rhs{dimension}") for dimension in range(len(rhs))]
    return left, right, [*attrs.lhs_batching_dimensions, *(label for label in left + right if label not in lefts)]
