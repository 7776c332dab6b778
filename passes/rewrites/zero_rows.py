"""Products without their rows of zeros. The gradients of a padded batch have one for each padding token.

The rows are sorted at run time, those with a nonzero element first, and a branch multiplies as few as will hold them.
That is right for any operand. It pays only if many rows are zero, so it is kept for a model that masks its attention.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from xdsl.ir import Block, SSAValue

from lazyhlo.ir import ops
from lazyhlo.ir.op import tensor_of
from lazyhlo.ir.types import Tensor, type_of
from lazyhlo.ir.xdsl_adapter import ops_of
from lazyhlo.passes.framework.building import Build, shape_of
from lazyhlo.passes.framework.matching import is_all, made_by
from lazyhlo.passes.rewrites.algebra import WIDE_FLOATS
from lazyhlo.passes.rewrites.factors import Factor, contract, factors_of, is_plain, result_labels, through_transposes
from lazyhlo.passes.rewrites.indexing import Rows
from lazyhlo.passes.rewrites.op_kinds import FUSIBLE, is_computed

# Each is a branch to compile. With more than the last, the copies cost what the smaller product saves.
_SHARES_OF_ROWS = (1 / 4, 1 / 2, 5 / 8, 3 / 4)
# Measured on CPU: testing and copying the rows takes a tenth of the time of a product whose sides are twice as long.
_SHORTEST_SIDE = 256
# Skipping two rows in five then saves the time to compile the branches within a hundred runs.
_LEAST_MULTIPLICATIONS = 1e8
# A label that no dimension of a product has.
_ROW = 1000


class GradientProduct(NamedTuple):
    op: ops.DotGeneralOp
    gradient: Factor
    other: Factor
    rows: list[int]
    """The labels along which the gradient has its tokens. The gradient of a weight sums over them."""


def has_masked_attention(block: Block) -> bool:
    """Whether an input with an element for each sequence and key is applied to a batch of products before an exp."""
    inputs = [(x, type_.shape) for x in block.args if isinstance(type_ := type_of(x), Tensor)]
    masks: dict[SSAValue, set[tuple[int, int]]] = {
        x: {(shape[0], shape[-1])} for x, shape in inputs if len(shape) > 1 and shape[0] > 1
    }
    scores: dict[SSAValue, tuple[int, int]] = {}
    masked = set[SSAValue]()
    for op in ops_of(block):
        if isinstance(op, ops.DotGeneralOp) and (batch := len(op.lhs_batching_dimensions)):
            scores[op.result] = math.prod(shape_of(op.result)[:batch]), shape_of(op.result)[-1]
        elif isinstance(op, ops.ExponentialOp):
            if op.operand in masked:
                return True
        elif isinstance(op, FUSIBLE):
            met = {each for x in op.operands for each in masks.get(x, ())}
            found = next((scores[x] for x in op.operands if x in scores), None)
            if not found:
                masks[op.results[0]] = met
                continue
            scores[op.results[0]] = found
            fits = any(found[0] % sequences == 0 and found[1] == keys for sequences, keys in met)
            if fits or not masked.isdisjoint(op.operands):
                masked.add(op.results[0])
    return False


def gradient_products(block: Block) -> list[GradientProduct]:
    """The large products of a backward pass. A gradient is what a weight is multiplied with along its other side."""
    products = [op for op in ops_of(block) if isinstance(op, ops.DotGeneralOp) and _is_large(op)]
    pairs = {op: [*map(through_transposes, factors_of(op))] for op in products}
    first_sides: dict[SSAValue, list[bool]] = {}
    tokens: dict[SSAValue, int] = {}
    found: dict[ops.DotGeneralOp, GradientProduct] = {}
    for op, pair in pairs.items():
        factor, weight = pair if pair[1].value.owner is block else pair[::-1]
        sides = [label < 0 for label in weight.labels]
        if weight.value.owner is block and first_sides.setdefault(weight.value, sides) != sides:
            rows = [label for label in factor.labels if label >= 0]
            tokens[_unmasked(factor.value)] = _size(factor, rows)
            found[op] = GradientProduct(op, factor, weight, rows)
    for op, pair in pairs.items():
        for factor, other in (pair, pair[::-1]):
            summed = [label for label in factor.labels if label < 0]
            if tokens.get(_unmasked(factor.value)) == _size(factor, summed):
                found.setdefault(op, GradientProduct(op, factor, other, summed))
    return list(found.values())


def _is_large(op: ops.DotGeneralOp) -> bool:
    if op.lhs_batching_dimensions or op.attrs.extra or not is_plain(op) or tensor_of(op.lhs).dtype not in WIDE_FLOATS:
        return False
    terms = math.prod(shape_of(op.lhs)[axis] for axis in op.lhs_contracting_dimensions)
    sides = [terms, tensor_of(op.lhs).size // terms, tensor_of(op.rhs).size // terms]
    return min(sides) >= _SHORTEST_SIDE and math.prod(sides) >= _LEAST_MULTIPLICATIONS


def _size(factor: Factor, labels: Sequence[int]) -> int:
    return math.prod(map(factor.sizes().__getitem__, labels))


def _unmasked(value: SSAValue) -> SSAValue:
    """The value whose elements these are, but for their order and for some that are set to zero."""
    while True:
        source: Any = made_by(value, ops.ReshapeOp) or made_by(value, ops.TransposeOp)
        if source:
            value = source.operand
        elif (mask := made_by(value, ops.SelectOp)) and is_all(mask.operands[2], 0):
            value = mask.operands[1]
        else:
            return value


def without_zero_rows(product: GradientProduct) -> SSAValue:
    """The same result, from the rows of the gradient that matter."""
    op, gradient, other, rows = product
    build, count, is_summed = Build(op), _size(gradient, rows), rows[0] < 0
    sizes = gradient.sizes() | other.sizes()
    gradient = _by_rows(build, gradient, rows)
    magnitudes = _magnitudes(build, gradient.value)
    if is_summed:
        # Zero times an infinity is NaN, so such a row must stay.
        other = _by_rows(build, other, rows)
        magnitudes = build(ops.AddOp, magnitudes, build(ops.MultiplyOp, _magnitudes(build, other.value), 0))
    is_zero = build.convert(build.compare(magnitudes, "EQ", 0), "i64")
    order = _sorting_order(build, is_zero)
    places = order if is_summed else _sorting_order(build, order)
    columns = [label for label in result_labels(op) if label not in rows]

    def multiply(height: int, build: Build) -> list[SSAValue]:
        def taken(factor: Factor) -> Factor:
            if height == count or _ROW not in factor.labels:
                return factor
            return Factor(_take_rows(build, factor.value, build.slice(order, {0: range(height)})), factor.labels)

        result = contract(build, op, taken(gradient), taken(other), columns if is_summed else [_ROW, *columns])
        # A gather clamps its indices, so the rows that were left out get the result of the last, which is zero too.
        return [result if is_summed or height == count else _take_rows(build, result, places)]

    heights = [math.ceil(count * share) for share in _SHARES_OF_ROWS]
    zeros = build.broadcast(build.sum(is_zero, [0]), [len(heights)])
    is_too_short = build.compare(zeros, "LE", build.constant([count - height for height in heights], "i64"))
    branches = [build.region((), partial(multiply, height)) for height in (*heights, count)]
    result = build(ops.CaseOp, build.sum(build.convert(is_too_short, "i32"), [0]), regions=branches)
    given = columns if is_summed else [*rows, *columns]
    return build.arrange(build.reshape(result, map(sizes.__getitem__, given)), given, result_labels(op))


def _by_rows(build: Build, factor: Factor, rows: Sequence[int]) -> Factor:
    """The factor in a buffer of its own, with these labels merged into its first dimension."""
    rest = [label for label in factor.labels if label not in rows]
    arranged = build.arrange(factor.value, factor.labels, [*rows, *rest])
    x = build.reshape(arranged, [_size(factor, rows), *shape_of(arranged)[len(rows) :]])
    return Factor(build(ops.MaterializeOp, x) if is_computed(x) else x, [_ROW, *rest])


def _magnitudes(build: Build, x: SSAValue) -> SSAValue:
    return build.sum(build(ops.AbsOp, x), range(1, tensor_of(x).rank))


def _sorting_order(build: Build, keys: SSAValue) -> SSAValue:
    """The indices that sort small i64 keys stably. XLA sorts one array of integers far faster than two."""
    (count,) = shape_of(keys)
    packed = build(ops.AddOp, build(ops.MultiplyOp, keys, count), build.iota([count], 0, "i64"))
    less = build.region([Tensor((), "i64")] * 2, lambda build, a, b: [build.compare(a, "LT", b)])
    return build(ops.RemainderOp, build(ops.SortOp, packed, dimension=0, regions=[less]), count)


def _take_rows(build: Build, x: SSAValue, indices: SSAValue) -> SSAValue:
    return Rows(x, 0, indices, 1, range(1, tensor_of(x).rank)).gather(build, x)
