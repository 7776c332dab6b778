"""One form for each meaning, so that a pass has only one to match."""

import re
from collections.abc import Sequence

from xdsl.ir import SSAValue

from lazyhlo.ir import ops
from lazyhlo.ir.op import LazyOp, tensor_of
from lazyhlo.ir.ops.elementwise import ElementwiseOp
from lazyhlo.ir.types import Tensor, type_of, types_of
from lazyhlo.passes.framework.building import Build, shape_of
from lazyhlo.passes.framework.rules import Family

family = Family()

_ONE_SHARDING = re.compile(r"#sdy\.sharding_per_value<\[(<.*>)\]>")
# On these a sharding is more than a statement about the result.
_PLACED_BY_SHARDING = (ops.CustomCallOp, ops.KernelOp, ops.ShardingConstraintOp, ops.TransferOp, ops.WhileOp)


@family.rule(LazyOp, for_extras=True)
def separate_sharding(op: LazyOp, build: Build) -> SSAValue | None:
    """An op's sharding becomes a constraint on its result, so that the op can be rewritten like any other."""
    if len(op.attrs.extra) != 1 or len(op.results) != 1 or op.takes_any_type or isinstance(op, _PLACED_BY_SHARDING):
        return None
    ((name, text),) = op.attrs.extra
    if not isinstance(type_ := type_of(op.result), Tensor) or op.keeps_any_attribute:
        return None
    if name == "sdy.sharding" and (stated := _ONE_SHARDING.fullmatch(text)):
        return build(ops.ShardingConstraintOp, *build.like(op, *op.operands), sharding=stated[1])
    if name == "mhlo.sharding" and "manual" not in text and "maximal" not in text:
        fields = {"call_target_name": "Sharding", "extra": op.attrs.extra, "result_types": [type_]}
        return build(ops.CustomCallOp, *build.like(op, *op.operands), **fields)
    return None


@family.rule(ElementwiseOp)
def spell_out_broadcasts(op: ElementwiseOp, build: Build) -> Sequence[SSAValue] | None:
    """The operands of an elementwise op get its result's shape from `broadcast_in_dim`."""
    if len(set(types_of(op.operands))) == 1:
        return None
    return ElementwiseOp.decompose.__func__(type(op), build.op, op.operands, op.attrs)  # type: ignore[attr-defined]


@family.rule(ops.MatmulOp, ops.DotOp)
def as_dot_general(op: ops.MatmulOp | ops.DotOp, build: Build) -> Sequence[SSAValue] | None:
    """`matmul` and `dot` become `dot_general`."""
    return ops.MatmulOp.decompose(build.op, op.operands, op.attrs)


@family.rule(ops.BroadcastOp)
def as_broadcast_in_dim(op: ops.BroadcastOp, build: Build) -> SSAValue:
    """`broadcast` becomes `broadcast_in_dim`."""
    return build.broadcast(op.operand, shape_of(op.result), range(len(op.broadcast_sizes), tensor_of(op.result).rank))
