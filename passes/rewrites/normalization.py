"""Batch normalisation as plain arithmetic, so that the rules for layouts and reductions reach it."""

from collections.abc import Sequence
from typing import Any

from xdsl.ir import SSAValue

from lazyhlo.ir import ops
from lazyhlo.ir.op import tensor_of
from lazyhlo.passes.framework.building import Build, shape_of
from lazyhlo.passes.framework.rules import Family
from lazyhlo.passes.rewrites.algebra import WIDE_FLOATS

family = Family()


@family.rule(ops.BatchNormInferenceOp, ops.BatchNormTrainingOp, ops.BatchNormGradOp)
def expand_batch_norm(op: Any, build: Build) -> Sequence[SSAValue] | None:
    """The three `batch_norm` ops become the arithmetic that defines them."""
    x, features = tensor_of(op.operand), op.feature_index
    if x.dtype not in WIDE_FLOATS or not x.size:
        return None
    others, count = [axis for axis in range(x.rank) if axis != features], x.size // x.shape[features]

    def each(record: type, whole: SSAValue, by_feature: SSAValue) -> SSAValue:
        return build(record, whole, build.broadcast(by_feature, shape_of(whole), [features]))

    def averaged(total: SSAValue) -> SSAValue:
        return build(ops.DivideOp, total, count)

    is_training = isinstance(op, ops.BatchNormTrainingOp)
    mean = averaged(build.sum(op.operand, others)) if is_training else op.mean
    centred = each(ops.SubtractOp, op.operand, mean)
    variance = averaged(build.sum(build(ops.MultiplyOp, centred, centred), others)) if is_training else op.variance
    inverse = build(ops.RsqrtOp, build(ops.AddOp, variance, float(op.epsilon)))
    normal = each(ops.MultiplyOp, centred, inverse)
    if not isinstance(op, ops.BatchNormGradOp):
        result = each(ops.AddOp, each(ops.MultiplyOp, normal, op.scale), op.offset)
        return [result, mean, variance] if is_training else [result]
    by_offset, by_scale = (
        build.sum(op.grad_output, others),
        build.sum(build(ops.MultiplyOp, op.grad_output, normal), others),
    )
    rest = each(ops.SubtractOp, op.grad_output, averaged(by_offset))
    rest = build(ops.SubtractOp, rest, each(ops.MultiplyOp, normal, averaged(by_scale)))
    return [each(ops.MultiplyOp, rest, build(ops.MultiplyOp, op.scale, inverse)), by_scale, by_offset]
