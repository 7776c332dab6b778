"""The operands of a product with a label on each dimension, as in Einstein's notation."""

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.ir import SSAValue

from lazyhlo.ir import ops
from lazyhlo.ir.op import tensor_of
from lazyhlo.passes.framework.building import Build, shape_of
from lazyhlo.passes.framework.matching import made_by

_SUMMED_IN_PLACE = ("f32", "f64", "i32", "i64")


class Factor(NamedTuple):
    value: SSAValue
    labels: list[int]

    def sizes(self) -> dict[int, int]:
        return dict(zip(self.labels, shape_of(self.value), strict=True))


def factors_of(op: ops.DotGeneralOp) -> list[Factor]:
    """The result's dimension `i` has the label `i`, and the summed dimensions have negative labels."""
    factors, free = [], len(op.lhs_batching_dimensions)
    for value, batch, summed in (
        (op.lhs, op.lhs_batching_dimensions, op.lhs_contracting_dimensions),
        (op.rhs, op.rhs_batching_dimensions, op.rhs_contracting_dimensions),
    ):
        labels = []
        for axis in range(tensor_of(value).rank):
            labels.append(batch.index(axis) if axis in batch else ~summed.index(axis) if axis in summed else free)
            free += axis not in batch and axis not in summed
        factors.append(Factor(value, labels))
    return factors


def through_transposes(factor: Factor) -> Factor:
    """The same factor, read from the value that was transposed to make it."""
    inner = made_by(factor.value, ops.TransposeOp)
    if not inner:
        return factor
    return Factor(inner.operand, [factor.labels[inner.permutation.index(axis)] for axis in range(len(factor.labels))])


def result_labels(op: ops.DotGeneralOp) -> list[int]:
    return list(range(tensor_of(op.result).rank))


def is_plain(op: ops.DotGeneralOp) -> bool:
    """Whether `op` is not empty, and sums in the one dtype that it has."""
    types = [tensor_of(value) for value in (*op.operands, op.result)]
    return not op.algorithm and all(type_.size and type_.dtype == types[0].dtype in _SUMMED_IN_PLACE for type_ in types)


def contract(build: Build, like: ops.DotGeneralOp, first: Factor, second: Factor, wanted: Sequence[int]) -> SSAValue:
    """The product, with the precision of `like`, whose dimensions have the labels `wanted`. The others are summed."""
    shared = [label for label in first.labels if label in second.labels]
    batch = sorted((label for label in shared if label in wanted), key=wanted.index)
    roles = {"batching": batch, "contracting": [label for label in shared if label not in wanted]}
    fields = {
        f"{side}_{role}_dimensions": [factor.labels.index(label) for label in labels]
        for side, factor in (("lhs", first), ("rhs", second))
        for role, labels in roles.items()
    }
    given = [*batch, *(label for label in (*first.labels, *second.labels) if label not in shared)]
    return build.arrange(build.like(like, first.value, second.value, **fields)[0], given, wanted)
