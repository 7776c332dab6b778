"""Ops that StableHLO has deprecated, and that older programs still hold."""

import math
import re
from collections.abc import Sequence
from typing import Any

from lazyhlo.ir import dtypes
from lazyhlo.ir.attrs import Attrs
from lazyhlo.ir.dimensions import DimensionRule
from lazyhlo.ir.errors import Error, excerpt, require
from lazyhlo.ir.fields import Int, Ints, String
from lazyhlo.ir.op import LazyOp, Operands, Regions, Results, tensor_of
from lazyhlo.ir.operands import Operand
from lazyhlo.ir.ops.constraints import check_at_least, check_dimension, check_dtype, check_same_dtype
from lazyhlo.ir.ops.dot import PRECISION_CONFIG, PRODUCT_DTYPE, check_paired, product_dtype, product_rule
from lazyhlo.ir.types import Tensor

_EINSUM = re.compile(r"[a-zA-Z]*,[a-zA-Z]*->[a-zA-Z]*")


class EinsumConfig(String):
    def coerce(self, value: Any) -> str:
        if not _EINSUM.fullmatch(value):
            raise Error(f"expected letters in the form 'ab,bc->ac', found '{excerpt(value)}'")
        return str(value)


class BroadcastOp(LazyOp):
    """Repeats the operand along new leading dimensions."""

    name = "lazy.broadcast"
    operand = Operand()
    broadcast_sizes = Ints()

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        check_at_least("broadcast_sizes", attrs.broadcast_sizes, 0)
        return [operands[0].with_shape(attrs.broadcast_sizes + operands[0].shape)]

    def dimension_rule(self) -> DimensionRule:
        rank = tensor_of(self.result).rank
        return DimensionRule(self, [range(len(self.broadcast_sizes), rank)], [range(rank)])

    def resized_attrs(self, operands: Operands, results: Sequence[Any]) -> Attrs:
        return self.attrs.replace(broadcast_sizes=results[0].shape[: len(self.broadcast_sizes)])


class DotOp(LazyOp):
    """The product of two vectors or matrices."""

    name = "lazy.dot"
    lhs = Operand()
    rhs = Operand()
    precision_config = PRECISION_CONFIG
    dtype = PRODUCT_DTYPE

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        lhs, rhs = operands
        require({lhs.rank, rhs.rank} <= {1, 2}, f"takes vectors and matrices, but has {lhs} and {rhs}")
        check_paired("contracts", lhs, [lhs.rank - 1], rhs, [0])
        return [Tensor(lhs.shape[:-1] + rhs.shape[1:], product_dtype(operands, attrs))]

    @classmethod
    def flops(cls, operands: Operands, attrs: Attrs, results: Sequence[Any]) -> int:
        return 2 * results[0].size * operands[0].shape[-1]

    def dimension_rule(self) -> DimensionRule:
        lhs, rhs = "ik"[-tensor_of(self.lhs).rank :], "kj"[: tensor_of(self.rhs).rank]
        return product_rule(self, [lhs, rhs], lhs[:-1] + rhs[1:], "k")


class EinsumOp(LazyOp):
    """A product of two tensors in Einstein's notation, such as `"ab,bc->ac"`."""

    name = "lazy.einsum"
    lhs = Operand()
    rhs = Operand()
    einsum_config = EinsumConfig()

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        check_same_dtype("its operands", operands)
        sizes, output = _einsum_sizes(operands, attrs.einsum_config)
        return [operands[0].with_shape([sizes[label] for label in output])]

    @classmethod
    def flops(cls, operands: Operands, attrs: Attrs, results: Sequence[Any]) -> int:
        return 2 * math.prod(_einsum_sizes(operands, attrs.einsum_config)[0].values())

    def dimension_rule(self) -> DimensionRule:
        lhs, rhs, result = re.split(",|->", self.einsum_config)
        diagonal = [label for labels in (lhs, rhs) for label in labels if labels.count(label) > 1]
        return product_rule(self, [lhs, rhs], result, set(lhs) & set(rhs) - set(result), whole=diagonal)


class TorchIndexSelectOp(LazyOp):
    """Picks along `dim` by the second operand, with which the first shares `batch_dims` leading dimensions."""

    name = "lazy.torch_index_select"
    operand = Operand()
    index = Operand()
    dim = Int()
    batch_dims = Int(default=0)

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        (operand, indices), dimension, batch = operands, attrs.dim, attrs.batch_dims
        check_dtype("its indices", indices, dtypes.INTEGER)
        check_dimension("dim", dimension, operand)
        most = min(dimension, indices.rank)
        require(0 <= batch <= most, f"needs batch_dims from 0 to {most}, but has {batch}")
        check_paired("batches", operand, range(batch), indices, range(batch))
        return [operand.with_shape(operand.shape[:dimension] + indices.shape[batch:] + operand.shape[dimension + 1 :])]

    def dimension_rule(self) -> DimensionRule:
        operand = range(tensor_of(self.operand).rank)
        picked = [f"index{dimension}" for dimension in range(self.batch_dims, tensor_of(self.index).rank)]
        result = [*operand[: self.dim], *picked, *operand[self.dim + 1 :]]
        return DimensionRule(self, [operand, [*operand[: self.batch_dims], *picked]], [result])


def _einsum_sizes(operands: Operands, config: str) -> tuple[dict[str, int], str]:
    """The size that each label stands for, and the labels of the result."""
    *inputs, output = re.split(",|->", config)
    sizes: dict[str, int] = {}
    for operand, labels in zip(operands, inputs, strict=True):
        require(
            len(labels) == operand.rank, f"has the labels '{excerpt(labels)}', but {operand} has rank {operand.rank}"
        )
        for label, size in zip(labels, operand.shape, strict=True):
            require(sizes.setdefault(label, size) == size, f"gives '{label}' two sizes, {sizes[label]} and {size}")
    fits = len(set(output)) == len(output) and set(output) <= sizes.keys()
    require(fits, f"needs distinct labels of its operands for the result, but has '{excerpt(output)}'")
    return sizes, output
