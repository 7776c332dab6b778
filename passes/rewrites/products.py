"""Matrix products, laid out as XLA's CPU library takes them: `[batch, m, k]` times `[batch, k, n]` or `[batch, n, k]`.

XLA would transpose the operands as the op happens to name them. Here the operands may swap and the summed dimensions
may take either's order, so that the least data moves.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from lazyhlo.ir import ops
from lazyhlo.ir.module import graph_of
from lazyhlo.ir.op import tensor_of
from lazyhlo.ir.xdsl_adapter import erase_op
from lazyhlo.passes.framework.building import Build, shape_of
from lazyhlo.passes.framework.matching import has_note, is_inside, note, only_user
from lazyhlo.passes.framework.requests import can_measure
from lazyhlo.passes.framework.rules import Family
from lazyhlo.passes.planning.pending import is_short_of_memory
from lazyhlo.passes.rewrites.choices import Form, choose
from lazyhlo.passes.rewrites.costs import seconds_to_copy, seconds_to_multiply, transposing_effort
from lazyhlo.passes.rewrites.factors import Factor, factors_of, is_plain, through_transposes
from lazyhlo.passes.rewrites.loops import ALWAYS_HOISTED_BYTES
from lazyhlo.passes.rewrites.op_kinds import is_computed
from lazyhlo.passes.rewrites.reductions import stores_its_terms
from lazyhlo.passes.rewrites.zero_rows import gradient_products, has_masked_attention, without_zero_rows

family = Family()

# Measured on CPU: with the summed dimension first in both operands XLA uses Eigen, which is this much slower.
_EIGEN_PENALTY = 0.8
# The library fills whole vectors along the result's rows, and needs several rows to reuse them.
_FULL_ROW, _FULL_COLUMN = 16, 4
# The library packs its right operand. Reading that by columns costs this share of a copy.
_PACKING_BY_COLUMNS = 0.3
_LAID_OUT = "laid_out"


@family.rule()
def skip_zero_rows(module: ModuleOp) -> int:
    """In a model that masks its attention, a large product with a gradient leaves out the padding tokens' zeros."""
    body = graph_of(module).body
    products = gradient_products(body)
    # A row of zeros may have a derivative, so the result must go to the compiler. The planner cannot cut its branches.
    if not (products and can_measure() and has_masked_attention(body)) or is_short_of_memory(module):
        return 0
    # One product's result may be another's operand, so all are built before any is replaced.
    for product, result in [(product, without_zero_rows(product)) for product in products]:
        product.op.result.replace_all_uses_with(result)
        erase_op(product.op)
    return len(products)


@family.rule(ops.DotGeneralOp)
def multiply_thin_product(op: ops.DotGeneralOp, build: Build) -> SSAValue | None:
    """An outer product is a multiplication, and a batch of products with vectors a multiplication and a sum."""
    if not is_plain(op):
        return None
    factors = factors_of(op)
    sizes = factors[0].sizes() | factors[1].sizes()
    summed, batch = [label for label in sizes if label < 0], range(len(op.lhs_batching_dimensions))
    large, small = sorted(factors, key=lambda factor: -tensor_of(factor.value).size)
    added = [label for label in small.labels if label not in large.labels]
    terms, count, width = (math.prod(sizes[label] for label in each) for each in (summed, batch, added))
    if terms > 1 and (count == 1 or width >= _FULL_COLUMN):
        return None
    labels = sorted(sizes) if terms == 1 else [*added, *large.labels]
    shape = [sizes[label] for label in labels]
    if not is_computed(large.value) and stores_its_terms(shape, [*map(labels.index, summed)]):
        return None
    products = build(ops.MultiplyOp, *(build.broadcast(x, shape, map(labels.index, own)) for x, own in factors))
    kept = [label for label in labels if label >= 0]
    return build.arrange(build.sum(products, map(labels.index, summed)), kept, sorted(kept))


@family.rule(ops.DotGeneralOp)
def lay_out_product(op: ops.DotGeneralOp, build: Build) -> SSAValue | None:
    """A product's operands are transposed and merged into matrices, in the way that moves least."""
    if has_note(op, _LAID_OUT) or op.algorithm or not all(tensor_of(value).size for value in op.operands):
        return None
    factors = [through_transposes(factor) for factor in factors_of(op)]
    user = only_user(op.result, ops.TransposeOp)
    wanted = list(user.permutation) if user else list(range(tensor_of(op.result).rank))
    forms: dict[str, Form] = {}
    for order, (first, second) in {"as written": factors, "swapped": factors[::-1]}.items():
        for kind, layout in _layouts(first, second, wanted):
            name, seconds = f"{order}, {kind}", _seconds(op, first, second, wanted, layout)
            if name not in forms or seconds < forms[name].seconds:
                forms[name] = Form(seconds, partial(_write, op, build, first, second, layout))
    return choose(op, forms)


class _Layout(NamedTuple):
    batch: list[int]
    summed: list[int]
    left: list[list[int]]
    """The labels of the left matrix's rows, then those of its columns."""
    right: list[list[int]]


def _layouts(first: Factor, second: Factor, wanted: list[int]) -> Iterator[tuple[str, _Layout]]:
    """The ways to run the product with `first` on the left, each with the kind of its left matrix."""
    batch = [label for label in first.labels if label >= 0 and label in second.labels]
    sums = [[label for label in factor.labels if label < 0] for factor in (first, second)]
    own = [
        [label for label in one.labels if label not in other.labels]
        for one, other in ((first, second), (second, first))
    ]
    orders = [_distinct(sorted(labels, key=wanted.index), labels) for labels in own]
    is_batched = any(first.sizes()[label] > 1 for label in batch)
    for summed, rows, columns in itertools.product(_distinct(*sums), *orders):
        for right in ([summed, columns], [columns, summed]):
            yield "by rows", _Layout(batch, summed, [rows, summed], right)
            if not is_batched:
                yield "by columns", _Layout(batch, summed, [summed, rows], right)


def _distinct(one: list[int], other: list[int]) -> list[list[int]]:
    return [one] if one == other else [one, other]


def _seconds(op: ops.DotGeneralOp, first: Factor, second: Factor, wanted: list[int], layout: _Layout) -> float:
    (batch, summed, left, right), sizes = layout, first.sizes() | second.sizes()
    rows, columns = (sides[sides[0] is summed] for sides in (left, right))
    height, width = (math.prod(sizes[label] for label in labels) for labels in (rows, columns))
    seconds = seconds_to_multiply(2 * math.prod(sizes.values())) * (1 + _EIGEN_PENALTY * (left[0] is summed))
    if min(height, width) > 1:
        seconds *= max(_FULL_ROW / width, 1) * max(_FULL_COLUMN / height, 1)
    given = [*batch, *rows, *columns]
    effort = transposing_effort(tuple(sizes[label] for label in given), [*map(given.index, wanted)])
    packed = _PACKING_BY_COLUMNS * tensor_of(second.value).nbytes * (right[1] is summed)
    seconds += seconds_to_copy(effort * tensor_of(op.result).nbytes + packed)
    for factor, sides in ((first, left), (second, right)):
        seconds += _seconds_to_arrange(op, factor, [*batch, *sides[0], *sides[1]])
    return seconds


def _seconds_to_arrange(op: ops.DotGeneralOp, factor: Factor, wanted: Sequence[int]) -> float:
    """Nothing for an operand that a loop around `op` does not change, and whose transpose will be hoisted."""
    loop, nbytes = op.parent_op(), tensor_of(factor.value).nbytes
    if isinstance(loop, ops.WhileOp) and not is_inside(factor.value, loop) and nbytes <= ALWAYS_HOISTED_BYTES:
        return 0
    return seconds_to_copy(nbytes * transposing_effort(shape_of(factor.value), [*map(factor.labels.index, wanted)]))


def _write(op: ops.DotGeneralOp, build: Build, first: Factor, second: Factor, layout: _Layout) -> SSAValue:
    sizes, batch = first.sizes() | second.sizes(), layout.batch
    outer = [size for label in batch if (size := sizes[label]) != 1]
    matrices, fields, given = [], dict[str, Any](), list(batch)
    for side, factor, sides in (("lhs", first, layout.left), ("rhs", second, layout.right)):
        place = int(sides[1] is layout.summed)
        arranged = build.arrange(factor.value, factor.labels, [*batch, *sides[0], *sides[1]])
        matrices.append(build.reshape(arranged, [*outer, *(math.prod(map(sizes.__getitem__, each)) for each in sides)]))
        fields |= {
            f"{side}_batching_dimensions": range(len(outer)),
            f"{side}_contracting_dimensions": [len(outer) + place],
        }
        given += sides[1 - place]
    (product,) = build.like(op, *matrices, **fields, dtype=tensor_of(op.result).dtype)
    note(build.made[-1], _LAID_OUT)
    return build.arrange(build.reshape(product, [sizes[label] for label in given]), given, sorted(given))
