"""Reshapes. Most only regroup the factors of their dimensions, and move no element."""

import math
from collections import deque
from collections.abc import Sequence

from xdsl.ir import SSAValue

from lazyhlo.ir import ops
from lazyhlo.passes.framework.building import shape_of
from lazyhlo.passes.padding.padder import Padder, Values
from lazyhlo.passes.padding.sizes import (
    Axis,
    CannotPad,
    Factor,
    Product,
    Size,
    Sizes,
    example_of,
    padded_shape,
    plain_axis,
    room_of,
)

Factors = tuple[Factor, ...]


def reshape(p: Padder, op: ops.ReshapeOp, operands: Values) -> Values:
    (x,), marked = operands, p.marks.of_value.get(op.result)
    if 0 in op.shape:
        axes = list(map(plain_axis, marked or [None] * len(op.shape)))
        return [p.laid_out(p.reshape(x, padded_shape(op.shape, axes)), axes)]
    pairs = zip(shape_of(x), p.axes(x), strict=True)
    factors = _joined([factor for size, axis in pairs for factor in (axis.factors if axis else [size])])
    groups = _regrouped(factors, op.shape, marked)
    if groups is None:
        if marked is None:
            raise CannotPad
        return [_moving(p, x, factors, op.shape, marked)]
    axes = [_axis(p, group, marked[at] if marked else None) for at, group in enumerate(groups)]
    return [p.laid_out(p.reshape(x, map(room_of, groups)), axes)]


def _joined(factors: Sequence[Factor]) -> Factors:
    """The same layout, with neighbouring fixed factors as one."""
    joined: list[Factor] = []
    for factor in factors:
        if joined and isinstance(factor, int) and isinstance(joined[-1], int):
            joined[-1] *= factor
        elif factor != 1:
            joined.append(factor)
    return tuple(joined)


def _regrouped(factors: Factors, shape: Sequence[int], marked: Sizes | None) -> list[Factors] | None:
    """The factors of each new dimension, or None if a size would have to be split."""
    left, groups = deque(factors), []
    for at, missing in enumerate(shape):
        group: list[Factor] = []
        while missing > 1:
            factor = left.popleft()
            if isinstance(factor, int) and factor > missing and factor % missing == 0:
                left.appendleft(factor // missing)
                factor = missing
            missing, rest = divmod(missing, example_of(factor))
            if rest:
                return None
            group.append(factor)
        if marked is not None and (marked[at] is not None) != any(isinstance(factor, Size) for factor in group):
            return None
        groups.append(tuple(group))
    return groups


def _axis(p: Padder, group: Factors, size: Size | None) -> Axis | None:
    if not any(isinstance(factor, Size) for factor in group):
        return None
    if size is None and len(group) > 1:
        product = p.fold(ops.MultiplyOp, map(p.number, group))
        size = Size(product, math.prod(map(example_of, group)), room_of(group))
    size = size or next(factor for factor in group if isinstance(factor, Size))
    if group != (size,):
        p.assume(Product(size, group))
        p.merged.setdefault(size, Axis(size, group))
    return Axis(size, group)


def _moving(p: Padder, x: SSAValue, old: Factors, shape: Sequence[int], marked: Sizes) -> SSAValue:
    """Any reshape, as a gather of the longest rows that both shapes keep whole."""
    axes = [plain_axis(size) for size in marked]
    new = _joined([size or fixed for size, fixed in zip(marked, shape, strict=True)])
    row = math.gcd(*[each[-1] if isinstance(each[-1], int) else 1 for each in (old, new)])
    old, new = (_joined([*each[:-1], each[-1] // row]) if isinstance(each[-1], int) else each for each in (old, new))
    rows = p.moved(p.reshape(x, [room_of(old), row]), 0, old or (1,), new or (1,))
    return p.laid_out(p.reshape(rows, padded_shape(shape, axes)), axes)
