"""The dimension rule: which dimensions of an op's operands and results run over the same index, and what the op does
along it. A matrix product is `(i, k), (k, j) -> (i, j)`, with `i` and `j` mapped and `k` reduced.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from enum import Enum
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from xdsl.ir import SSAValue

from lazyhlo.ir import dtypes
from lazyhlo.ir.dense import Dense
from lazyhlo.ir.errors import Error
from lazyhlo.ir.types import Tensor, types_of
from lazyhlo.ir.xdsl_adapter import operands_of, position_of

if TYPE_CHECKING:
    from lazyhlo.ir.op import LazyOp


class Role(Enum):
    """What an op does along an index."""

    MAPPED = "mapped"
    """Each position is computed from the same position of the operands alone."""
    COUNTED = "counted"
    """The result is the position itself, so a piece must be told where it starts."""
    REDUCED = "reduced"
    """No result has the index. The results of pieces combine into that of the whole."""
    SLIDING = "sliding"
    """A position reads others, so the index cannot be cut. It can be padded: the true result begins the longer one."""
    WHOLE = "whole"
    """The index can be neither cut nor padded."""


class Index(NamedTuple):
    label: int | str
    size: int
    """Dimensions that share a sliding or a whole index may differ in size. This is that of the first."""
    role: Role

    @property
    def can_cut(self) -> bool:
        return self.role in (Role.MAPPED, Role.COUNTED, Role.REDUCED)


# For each dimension of one value, the indices that it merges, the slowest first. A broadcast dimension has none.
Axes = tuple[tuple[Index, ...], ...]
# How a record writes that: for each dimension a label, a list of labels, or None for a whole index of its own.
Labels = Iterable[Any]


class DimensionRule:
    """The indices of one op, whose types must be known. Records make it in their `dimension_rule` method.

    A label is mapped if a result has it and whole if none does, unless a keyword lists it. `sizes` gives the sizes of
    labels that only merged dimensions have. `neutral` gives, by operand number, a number or a scalar value that does
    not show when it pads a reduced or a sliding index; without it, those cannot be padded.
    """

    def __init__(
        self,
        op: LazyOp,
        operands: Iterable[Labels],
        results: Iterable[Labels],
        *,
        reduced: Collection[Any] = (),
        sliding: Collection[Any] = (),
        counted: Collection[Any] = (),
        whole: Collection[Any] = (),
        sizes: Mapping[Any, int] | None = None,
        combiner: type[LazyOp] | None = None,
        neutral: Mapping[int, float | SSAValue] | None = None,
    ) -> None:
        self.combiner = combiner
        """The elementwise op that joins the results of two pieces of a reduced index, where one op does."""
        self._neutral, self._types = neutral, types_of(operands_of(op))
        given = [[*map(list, operands)], [*map(list, results)]]
        shapes = [shapes_of(operands_of(op)), shapes_of(op.results)]
        if [[*map(len, side)] for side in given] != [[*map(len, side)] for side in shapes]:
            raise Error(f"the dimension rule of {op.name} needs a label for each dimension", position_of(op))
        in_results = {label for labels in given[1] for entry in labels for label in _merged(entry)}
        roles = dict.fromkeys(in_results, Role.MAPPED)
        listed = {Role.REDUCED: reduced, Role.SLIDING: sliding, Role.COUNTED: counted, Role.WHOLE: whole}
        roles |= {label: role for role, labels in listed.items() for label in labels}
        known = dict(sizes or {})
        for labels, shape in zip(given[0] + given[1], shapes[0] + shapes[1], strict=True):
            for dimension, size in enumerate(shape):
                if labels[dimension] is None:
                    labels[dimension] = f"_{len(known)}"
                if not isinstance(labels[dimension], list):
                    known.setdefault(labels[dimension], size)
        by_label = {label: Index(label, size, roles.get(label, Role.WHOLE)) for label, size in known.items()}

        def axis(entry: Any, size: int) -> tuple[Index, ...]:
            indices = tuple([by_label[label] for label in _merged(entry) if label in by_label])
            if all(index.can_cut for index in indices) and math.prod(index.size for index in indices) != size:
                message = f"the dimension rule of {op.name} gives {entry!r} to a dimension of another size, {size}"
                raise Error(message, position_of(op))
            return indices

        axes = [
            tuple([tuple(map(axis, labels, shape)) for labels, shape in zip(*side, strict=True)])
            for side in zip(given, shapes, strict=True)
        ]
        self.operands: tuple[Axes, ...] = axes[0]
        self.results: tuple[Axes, ...] = axes[1]
        self.indices = tuple({index: None for value in axes[0] + axes[1] for each in value for index in each})

    def padding(self, index: Index) -> dict[int, Dense | SSAValue] | None:
        """The scalar that each operand, by number, must hold where `index` is padded, or None if it cannot be.

        An operand that is not listed may hold anything there, and so may the results.
        """
        if index.role in (Role.MAPPED, Role.COUNTED):
            return {}
        if index.role is Role.WHOLE or self._neutral is None:
            return None
        fills: dict[int, Dense | SSAValue] = {}
        for number, fill in self._neutral.items():
            type_ = self._types[number]
            if isinstance(type_, Tensor) and dimension_of(index, self.operands[number]) is not None:
                scalar = fill if isinstance(fill, SSAValue) else exact_scalar(fill, type_.dtype)
                if scalar is None:
                    return None
                fills[number] = scalar
        return fills

    def __repr__(self) -> str:
        names = {index: "ijklmnopqrstuvwxyz"[at] if at < 18 else f"z{at}" for at, index in enumerate(self.indices)}

        def show(axes: Axes) -> str:
            return f"({', '.join('*'.join(map(names.__getitem__, indices)) or '1' for indices in axes)})"

        sides = " -> ".join(", ".join(map(show, side)) for side in (self.operands, self.results))
        roles = [f"; {name} {index.role.value}" for index, name in names.items() if index.role is not Role.MAPPED]
        return sides.strip() + "".join(roles)


def dimension_of(index: Index, axes: Axes) -> int | None:
    """The dimension of a value that runs over `index`, if one does."""
    return next((dimension for dimension, indices in enumerate(axes) if index in indices), None)


def shapes_of(values: Iterable[SSAValue]) -> list[tuple[int, ...]]:
    """The shape of each value. A token or a tuple has no dimensions."""
    return [type_.shape if isinstance(type_, Tensor) else () for type_ in types_of(values)]


def aligned(op: LazyOp, **options: Any) -> DimensionRule:
    """The rule of an op whose values, other than scalars, have the same dimensions in order. Labels are numbers."""
    operands, results = ([range(len(shape)) for shape in shapes_of(side)] for side in (operands_of(op), op.results))
    return DimensionRule(op, operands, results, **options)


def broadcast_labels(shape: Sequence[int], targets: Iterable[int], result: Sequence[int]) -> list[Any]:
    """Labels for an operand whose dimensions become the `targets` of `result`, which are labelled by number."""
    return [target if size == result[target] else [] for size, target in zip(shape, targets, strict=True)]


def exact_scalar(number: float, dtype: str) -> Dense | None:
    """`number` as a scalar constant, or None if `dtype` cannot hold it."""
    array = np.array(number).astype(dtypes.NUMPY[dtype])
    return Dense.from_array(array) if array.item() == number else None


def _merged(entry: Any) -> list[Any]:
    return entry if isinstance(entry, list) else [entry]
