"""Batch normalisation. Statistics are taken over every dimension but `feature_index`."""

from collections.abc import Sequence
from typing import Any, ClassVar

from lazyhlo.ir import dtypes
from lazyhlo.ir.attrs import Attrs
from lazyhlo.ir.dimensions import DimensionRule, shapes_of
from lazyhlo.ir.fields import Float32, Int
from lazyhlo.ir.op import LazyOp, Operands, Regions, Results, tensor_of
from lazyhlo.ir.operands import Operand
from lazyhlo.ir.ops.constraints import check_dimension, check_dtype, check_type
from lazyhlo.ir.types import Tensor


class BatchNormOp(LazyOp):
    epsilon = Float32()
    feature_index = Int()
    per_feature: ClassVar[tuple[str, ...]]
    """The names of the operands after the first that hold one number for each feature."""
    flops_per_element: ClassVar[int]

    @classmethod
    def feature_type(cls, operands: Operands, attrs: Attrs) -> Tensor:
        operand = operands[0]
        check_dtype("its operand", operand, dtypes.FLOAT)
        check_dimension("feature_index", attrs.feature_index, operand)
        features = operand.with_shape([operand.shape[attrs.feature_index]])
        for name, given in zip(cls.per_feature, operands[1:], strict=False):
            check_type(f"the {name}", given, features)
        return features

    @classmethod
    def flops(cls, operands: Operands, attrs: Attrs, results: Sequence[Any]) -> int:
        return cls.flops_per_element * operands[0].size

    def dimension_rule(self) -> DimensionRule:
        every, feature = range(tensor_of(self.operands[0]).rank), self.feature_index
        operands, results = (
            [every if len(shape) > 1 else [feature] for shape in shapes_of(side)]
            for side in (self.operands, self.results)
        )
        takes_statistics = len(results) > 1
        return DimensionRule(self, operands, results, whole=set(every) - {feature} if takes_statistics else ())


class BatchNormInferenceOp(BatchNormOp):
    """Normalises the operand with a given scale, offset, mean and variance."""

    name = "lazy.batch_norm_inference"
    operand = Operand()
    scale = Operand()
    offset = Operand()
    mean = Operand()
    variance = Operand()
    per_feature = ("scale", "offset", "mean", "variance")
    flops_per_element = 4

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        cls.feature_type(operands, attrs)
        return operands[:1]


class BatchNormTrainingOp(BatchNormOp):
    """Normalises the operand with a given scale and offset, and also gives its mean and variance."""

    name = "lazy.batch_norm_training"
    operand = Operand()
    scale = Operand()
    offset = Operand()
    per_feature = ("scale", "offset")
    flops_per_element = 7

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        features = cls.feature_type(operands, attrs)
        return [operands[0], features, features]


class BatchNormGradOp(BatchNormOp):
    """From operand, scale, mean, variance and the output's gradient, the gradients of operand, scale and offset."""

    name = "lazy.batch_norm_grad"
    operand = Operand()
    scale = Operand()
    mean = Operand()
    variance = Operand()
    grad_output = Operand()
    per_feature = ("scale", "mean", "variance")
    flops_per_element = 11

    @classmethod
    def rule(cls, operands: Operands, attrs: Attrs, regions: Regions) -> Results:
        features = cls.feature_type(operands, attrs)
        check_type("the output's gradient", operands[4], operands[0])
        return [operands[0], features, features]
