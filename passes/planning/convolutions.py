"""XLA:CPU has fast convolutions for one layout only, and transposes the others to it only in the entry function.

In a stage they would run as plain loops, some fifty times slower. So the plan holds those transposes itself.
"""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from lazyhlo.ir import ops
from lazyhlo.ir.op import LazyOp
from lazyhlo.ir.xdsl_adapter import operands_of
from lazyhlo.passes.framework.rewriting import insert_before


def put_features_last(op: LazyOp) -> Sequence[SSAValue] | None:
    if not isinstance(op, ops.ConvolutionOp):
        return None
    layouts = op.attrs.dimension_numbers
    spatial = [str(index) for index in range(len(layouts[0]) - 2)]
    fast = (("b", *spatial, "f"), (*spatial, "i", "o"), ("b", *spatial, "f"))
    if layouts == fast:
        return None
    operands = [
        value if old == new else insert_before(op, ops.TransposeOp, value, permutation=[*map(old.index, new)])[0]
        for value, old, new in zip(operands_of(op), layouts[:2], fast[:2], strict=True)
    ]
    fields = {field.name: getattr(op.attrs, field.name) for field in op.fields} | {"dimension_numbers": fast}
    # Extra attributes, such as a sharding, describe the result, so they go to the op that gives it.
    if layouts[2] == fast[2]:
        return insert_before(op, ops.ConvolutionOp, *operands, extra=op.attrs.extra, **fields)
    result = insert_before(op, ops.ConvolutionOp, *operands, **fields)
    permutation = [*map(fast[2].index, layouts[2])]
    return insert_before(op, ops.TransposeOp, *result, extra=op.attrs.extra, permutation=permutation)
