"""Masking a product's operand where it is computed. There the mask joins a kernel, and serves every later product."""

from xdsl.ir import SSAValue

from lazyhlo.ir import ops
from lazyhlo.ir.dimensions import exact_scalar
from lazyhlo.ir.op import LazyOp, tensor_of
from lazyhlo.passes.padding.padder import Padder, Values

_VIEWS = (ops.ReshapeOp, ops.TransposeOp)
# It keeps the search linear. A layer's input passes two or three on its way to a product.
_MOST_VIEWS = 6


def masked_for_products(p: Padder, op: LazyOp, operands: Values, result: SSAValue) -> SSAValue:
    """`result`, which stands for that of `op`, with zeros in all its padding if a product will sum over some of it."""
    if not (p.is_padded(result) and isinstance(op, (ops.ElementwiseOp, *_VIEWS))):
        return result
    if isinstance(op, _VIEWS) and operands[0] in p.fills and _is_view(result, operands[0]):
        p.fills[result] = p.fills[operands[0]]
    # A reshape is no kernel that a mask could join.
    elif not isinstance(op, ops.ReshapeOp) and _is_summed(p, op.results[0], [*map(bool, p.axes(result))], _MOST_VIEWS):
        whole, factors = tensor_of(result), [factor for axis in p.axes(result) if axis for factor in axis.factors]
        if (zero := exact_scalar(0, whole.dtype)) is not None and all(map(p.is_defined, factors)):
            result = p.masked(result, range(whole.rank), zero)
            p.fills[result] = zero
    return result


def _is_view(value: SSAValue, base: SSAValue) -> bool:
    """Whether its padding is that of `base`. A reshape that has to move elements puts others there."""
    while value is not base and isinstance(value.owner, _VIEWS):
        value = value.owner.operand
    return value is base


def _is_summed(p: Padder, value: SSAValue, is_padded: list[bool], views: int) -> bool:
    """Whether a product sums over a padded dimension of this value of the unpadded graph, or of a view of it."""
    for use in value.uses:
        user = use.operation
        if isinstance(user, ops.DotGeneralOp):
            summed = user.rhs_contracting_dimensions if use.index else user.lhs_contracting_dimensions
            if any(is_padded[at] for at in summed):
                return True
        elif views and isinstance(user, _VIEWS):
            sizes = p.marks.of_value.get(user.result)
            if sizes and _is_summed(p, user.result, [*map(bool, sizes)], views - 1):
                return True
    return False
