"""Ops that apply a scalar region across whole tensors."""

from collections.abc import Sequence
from typing import Any

from lazyhlo.ir.attrs import Attrs
from lazyhlo.ir.errors import ConstraintError, plural, require
from lazyhlo.ir.fields import Ints
from lazyhlo.ir.op import LazyOp, Operands, Regions, Results
from lazyhlo.ir.operands import OperandGroup
from lazyhlo.ir.ops.constraints import (
    check_dimensions,
    check_reducer,
    check_region,
    check_same_shape,
    check_some_operands,
    check_type,
    sizes_except,
)
from lazyhlo.ir.types import FunctionType, Tensor, show_types


class ReduceOp(LazyOp):
    """Takes N inputs and N initial scalars, and folds `dimensions` away with `body`."""

    name = "lazy.reduce"
    inputs = OperandGroup()
    init_values = OperandGroup()
    dimensions = Ints()
    region_names = ("body",)

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        accumulators = check_reduction(operands, regions[0])
        first = operands[0]
        check_dimensions("dimensions", attrs.dimensions, first.rank, first)
        return [Tensor(sizes_except(first.shape, attrs.dimensions), dtype) for dtype in accumulators]

    @classmethod
    def region_runs(cls, operands: Operands, attrs: Attrs, results: Sequence[Any]) -> Sequence[int]:
        return [max(operands[0].size - results[0].size, 0)]


class MapOp(LazyOp):
    """Applies `body` to the elements at each index. `dimensions` lists every dimension, in order."""

    name = "lazy.map"
    inputs = OperandGroup()
    dimensions = Ints()
    region_names = ("body",)

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        check_some_operands(operands)
        check_same_shape("its operands", operands)
        given, wanted = list(attrs.dimensions), list(range(operands[0].rank))
        require(given == wanted, f"needs dimensions = {wanted}, but has {given}")
        check_region("body", regions[0], [operand.with_shape(()) for operand in operands], None)
        match regions[0].outputs:
            case [Tensor(rank=0, dtype=dtype)]:
                return [operands[0].with_dtype(dtype)]
        raise ConstraintError(f"needs its body to return 1 scalar, not ({show_types(regions[0].outputs)})")

    @classmethod
    def region_runs(cls, operands: Operands, attrs: Attrs, results: Sequence[Any]) -> Sequence[int]:
        return [results[0].size]


def check_reduction(operands: Operands, body: FunctionType) -> list[str]:
    """Check N inputs and their N initial values. Gives the dtypes of the results."""
    count, is_odd = divmod(len(operands), 2)
    require(count and not is_odd, f"takes N inputs and N initial values, but has {plural(len(operands), 'operand')}")
    inputs = operands[:count]
    check_same_shape("its inputs", inputs)
    for tensor, initial in zip(inputs, operands[count:], strict=True):
        check_type(f"the initial value for {tensor}", initial, tensor.with_shape(()))
    return check_reducer("body", body, inputs)
