"""Ops that apply a scalar region across whole tensors."""

from collections.abc import Sequence
from typing import Any

from xdsl.ir import Region, SSAValue

from lazyhlo.ir.attrs import Attrs
from lazyhlo.ir.dimensions import DimensionRule, aligned, exact_scalar
from lazyhlo.ir.errors import ConstraintError, plural, require
from lazyhlo.ir.fields import Ints
from lazyhlo.ir.op import Emit, LazyOp, Operands, Regions, Results, Run, tensor_of
from lazyhlo.ir.operands import OperandGroup
from lazyhlo.ir.ops.arithmetic import AddOp, MaximumOp, MinimumOp, MultiplyOp
from lazyhlo.ir.ops.bitwise import AndOp, OrOp, XorOp
from lazyhlo.ir.ops.concatenation import ConcatenateOp
from lazyhlo.ir.ops.constants import ConstantOp
from lazyhlo.ir.ops.constraints import (
    check_dimensions,
    check_reducer,
    check_region,
    check_same_shape,
    check_some_operands,
    check_type,
    sizes_except,
)
from lazyhlo.ir.ops.conversion import ConvertOp
from lazyhlo.ir.ops.shapes import ReshapeOp
from lazyhlo.ir.types import FunctionType, Tensor, show_types

# What leaves the other operand as it is. For any other body the initial values do: repeating one changes no maximum,
# and StableHLO itself may use them any number of times.
_IDENTITIES: dict[type[LazyOp] | None, float] = {AddOp: -0.0, MultiplyOp: 1, XorOp: 0}
_COMBINERS = (AddOp, MultiplyOp, XorOp, MaximumOp, MinimumOp, AndOp, OrOp)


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

    def dimension_rule(self) -> DimensionRule:
        count, every = len(self.inputs), range(tensor_of(self.inputs[0]).rank)
        combiner = combiner_of(self.regions[0])
        return DimensionRule(
            self,
            [every] * count + [()] * count,
            [sizes_except(every, self.dimensions)] * count,
            reduced=self.dimensions,
            combiner=combiner,
            neutral={0: _IDENTITIES[combiner]} if combiner in _IDENTITIES else dict(enumerate(self.init_values)),
        )

    def accumulate(
        self, emit: Emit, run: Run, operands: Sequence[SSAValue], so_far: Sequence[SSAValue]
    ) -> Sequence[SSAValue]:
        count, combiner = len(so_far), combiner_of(self.regions[0])
        if combiner in _IDENTITIES and (identity := exact_scalar(_IDENTITIES[combiner], tensor_of(operands[0]).dtype)):
            # The initial value is already in `so_far`.
            operands = [operands[0], *emit(ConstantOp, value=identity)]
        if combiner:
            return super().accumulate(emit, run, operands, so_far)
        pairs: list[SSAValue] = []
        initial: list[SSAValue] = []
        for *pair, first in zip(so_far, run(operands), operands[count:], strict=True):
            type_ = tensor_of(pair[0])
            rows = [emit(ReshapeOp, part, shape=(1, *type_.shape))[0] for part in pair]
            pairs += emit(ConcatenateOp, *rows, dimension=0)
            initial += emit(ConvertOp, first, dtype=type_.dtype)
        return emit(ReduceOp, *pairs, *initial, dimensions=[0], regions=[self.regions[0].clone()])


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

    def dimension_rule(self) -> DimensionRule:
        return aligned(self)


def check_reduction(operands: Operands, body: FunctionType) -> list[str]:
    """Check N inputs and their N initial values. Gives the dtypes of the results."""
    count, is_odd = divmod(len(operands), 2)
    require(count and not is_odd, f"takes N inputs and N initial values, but has {plural(len(operands), 'operand')}")
    inputs = operands[:count]
    check_same_shape("its inputs", inputs)
    for tensor, initial in zip(inputs, operands[count:], strict=True):
        check_type(f"the initial value for {tensor}", initial, tensor.with_shape(()))
    return check_reducer("body", body, inputs)


def combiner_of(body: Region) -> type[LazyOp] | None:
    """The associative and commutative op that a reduction's `body` applies to its two arguments, if that is all."""
    block = body.block
    first, last = block.first_op, block.last_op
    if not isinstance(first, _COMBINERS) or last is None or first.next_op is not last:
        return None
    return type(first) if {*first.operands} == {*block.args} and [*last.operands] == [first.result] else None
