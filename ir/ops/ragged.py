"""The grouped matrix product of mixture-of-experts layers. XLA cannot compile it for the CPU."""

import math
from collections.abc import Sequence
from typing import Any

from lazyhlo.ir import dtypes
from lazyhlo.ir.attrs import Attrs
from lazyhlo.ir.dimensions import DimensionRule
from lazyhlo.ir.errors import plural, require
from lazyhlo.ir.fields import Ints, Struct
from lazyhlo.ir.op import LazyOp, Operands, Regions, Results, tensor_of
from lazyhlo.ir.operands import Operand
from lazyhlo.ir.ops.constraints import (
    check_dimension,
    check_dimensions,
    check_dtype,
    check_length,
    check_type,
    sizes_at,
    sizes_except,
)
from lazyhlo.ir.ops.dot import PRODUCT_DTYPE, dot_labels, dot_shape, precisions, product_dtype
from lazyhlo.ir.types import Tensor

_RAGGED_DOT = Struct("ragged_dot_dimension_numbers", "#chlo.ragged_dot")


class RaggedDotOp(LazyOp):
    """`dot_general` with one dimension of lhs cut into groups, whose sizes are the third operand."""

    name = "lazy.ragged_dot"
    counterpart = "chlo.ragged_dot"
    lhs = Operand()
    rhs = Operand()
    group_sizes = Operand()
    lhs_batching_dimensions = Ints(default=(), within=_RAGGED_DOT)
    rhs_batching_dimensions = Ints(default=(), within=_RAGGED_DOT)
    lhs_contracting_dimensions = Ints(default=(), within=_RAGGED_DOT)
    rhs_contracting_dimensions = Ints(default=(), within=_RAGGED_DOT)
    lhs_ragged_dimensions = Ints(within=_RAGGED_DOT)
    rhs_group_dimensions = Ints(default=(), within=_RAGGED_DOT)
    precision_config = precisions("chlo")
    dtype = PRODUCT_DTYPE

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        lhs, rhs, sizes = operands
        batch, rows, _ = dot_shape(lhs, rhs, attrs)
        check_length("lhs_ragged_dimensions", attrs.lhs_ragged_dimensions, 1)
        (ragged,), grouped = attrs.lhs_ragged_dimensions, attrs.rhs_group_dimensions
        check_dimension("lhs_ragged_dimensions", ragged, lhs)
        rhs_used = attrs.rhs_batching_dimensions + attrs.rhs_contracting_dimensions + grouped
        check_dimensions("rhs's batching, contracting and group dimensions", rhs_used, rhs.rank, rhs)
        groups = _count_groups(lhs, sizes, attrs)
        is_free = ragged not in attrs.lhs_batching_dimensions + attrs.lhs_contracting_dimensions
        check_length("rhs_group_dimensions", grouped, int(is_free))
        for size in sizes_at(rhs, grouped):
            require(size == groups, f"has the sizes of {plural(groups, 'group')}, but {rhs} holds {size}")
        leading = [groups] if ragged in attrs.lhs_contracting_dimensions else []
        return [Tensor(leading + batch + rows + sizes_except(rhs.shape, rhs_used), product_dtype(operands, attrs))]

    @classmethod
    def flops(cls, operands: Operands, attrs: Attrs, results: Sequence[Any]) -> int:
        used = attrs.rhs_batching_dimensions + attrs.rhs_contracting_dimensions + attrs.rhs_group_dimensions
        return 2 * operands[0].size * math.prod(sizes_except(operands[1].shape, used))

    def dimension_rule(self) -> DimensionRule:
        lhs, rhs, result = dot_labels(self)
        grouped = [rhs[dimension] for dimension in self.rhs_group_dimensions]
        result = [label for label in result if label not in grouped]
        groups = [None] * (tensor_of(self.result).rank - len(result))
        # The group sizes may depend on any dimension of lhs.
        return DimensionRule(self, [lhs, rhs, [None] * tensor_of(self.group_sizes).rank], [groups + result], whole=lhs)


def _count_groups(lhs: Tensor, sizes: Tensor, attrs: Attrs) -> int:
    """Check the group sizes and count the groups. There is one vector, or one for each index before the ragged one."""
    check_dtype("the group sizes", sizes, dtypes.INTEGER)
    require(sizes.rank, f"needs a vector of group sizes, but has {sizes}")
    (ragged,), batching, contracting = (
        attrs.lhs_ragged_dimensions,
        attrs.lhs_batching_dimensions,
        attrs.lhs_contracting_dimensions,
    )
    free = tuple([dimension for dimension in range(lhs.rank) if dimension not in batching + contracting])
    order = batching + (contracting if ragged in contracting else free)
    if sizes.rank > 1:
        outer = sizes_at(lhs, order[: order.index(ragged)])
        check_type("the group sizes", sizes, sizes.with_shape([*outer, sizes.shape[-1]]))
    return sizes.shape[-1]
