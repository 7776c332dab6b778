"""Building an op again for other sizes of its indices: for a piece of its operands, or for padded ones."""

from collections.abc import Mapping, Sequence

from xdsl.ir import SSAValue

from lazyhlo.ir import ops
from lazyhlo.ir.dimensions import Axes, Index, Role
from lazyhlo.ir.errors import Error
from lazyhlo.ir.op import Emit, LazyOp, tensor_of
from lazyhlo.ir.types import Tensor, Type, show_types, types_of
from lazyhlo.ir.xdsl_adapter import operands_of, position_of


def rebuild(
    emit: Emit,
    op: LazyOp,
    operands: Sequence[SSAValue],
    sizes: Mapping[Index, int],
    *,
    starts: Mapping[Index, SSAValue] | None = None,
    so_far: Sequence[SSAValue] | None = None,
) -> Sequence[SSAValue]:
    """Emit `op` for the given `sizes` of its indices, on `operands` of those sizes, and give the new results.

    `starts` has an integer scalar for each index whose piece does not begin at 0. With `so_far`, the results of the
    earlier pieces of a reduced index, the new results include those.
    """
    rule = op.dimension_rule()
    for index, size in sizes.items():
        is_possible = index.can_cut if size < index.size else size == index.size or rule.padding(index) is not None
        if index not in rule.indices or not is_possible:
            change = f"its {index.role.value} index {index.label!r} from {index.size} to {size}"
            raise Error(f"{op.name} cannot resize {change}", position_of(op))
    wanted, results = (
        [resized_type(type_, axes, sizes) for type_, axes in zip(types_of(values), side, strict=True)]
        for values, side in ((operands_of(op), rule.operands), (op.results, rule.results))
    )
    if list(types_of(operands)) != wanted:
        found = show_types(types_of(operands))
        raise Error(f"{op.name} needs ({show_types(wanted)}) for these sizes, but has ({found})", position_of(op))
    attrs = op.resized_attrs(wanted, results)
    # The shape rule knows how long a sliding index becomes. An op that declares its types has no other source.
    is_sliding = any(index.role is Role.SLIDING for index in sizes)

    def run(values: Sequence[SSAValue]) -> Sequence[SSAValue]:
        regions, types = [region.clone() for region in op.regions], None if is_sliding else results
        return emit(type(op), *values, regions=regions, result_types=types, extra=attrs.extra, **attrs.as_keywords())

    if so_far is not None:
        return op.accumulate(emit, run, operands, so_far)
    for index, start in (starts or {}).items():
        if index.role is Role.COUNTED:
            # Counted in the start's integers, because a float could round the two terms and then their sum.
            counting = attrs.as_keywords() | {"dtype": tensor_of(start).dtype}
            positions = emit(ops.AddOp, *emit(type(op), extra=attrs.extra, **counting), start)
            return emit(ops.ConvertOp, *positions, dtype=attrs.dtype)
    return run(operands)


def resized_type(type_: Type, axes: Axes, sizes: Mapping[Index, int]) -> Type:
    """The type that an operand or a result with these `axes` has for other `sizes` of the indices."""
    if not isinstance(type_, Tensor):
        return type_
    shape = list(type_.shape)
    for dimension, indices in enumerate(axes):
        if not sizes.keys().isdisjoint(indices):
            shape[dimension] = 1
            for index in indices:
                shape[dimension] *= sizes.get(index, index.size)
    return type_.with_shape(shape)
