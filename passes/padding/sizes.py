"""Sizes that are known only at run time, how a padded dimension holds one, and what a padded graph assumes of them."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from lazyhlo.ir.xdsl_adapter import position_of


@dataclass(eq=False)
class Size:
    scalar: SSAValue
    example: int
    """Its value in the types of the unpadded graph."""
    bound: int


Factor = int | Size
Sizes = tuple[Size | None, ...]
"""For each dimension of a value, its size, or None where that is fixed."""


class Axis(NamedTuple):
    """A padded dimension. A reshape that merges dimensions moves nothing, so their padding lies between the elements.

    With the factors `(8, n)` the dimension is 8 runs of `n.bound` positions, and the first `n` of each are elements.
    """

    size: Size
    factors: tuple[Factor, ...]

    @staticmethod
    def plain(size: Size) -> "Axis":
        """All the padding is at the end."""
        return Axis(size, (size,))

    @property
    def room(self) -> int:
        return room_of(self.factors)


Axes = tuple[Axis | None, ...]


def plain_axis(size: Size | None) -> Axis | None:
    return Axis.plain(size) if size else None


def room_of(factors: Iterable[Factor]) -> int:
    return math.prod(factor.bound if isinstance(factor, Size) else factor for factor in factors)


def padded_shape(shape: Sequence[int], axes: Sequence[Axis | None]) -> list[int]:
    return [axis.room if axis else size for size, axis in zip(shape, axes, strict=True)]


def example_of(factor: Factor) -> int:
    return factor.example if isinstance(factor, Size) else factor


Test = Callable[[Sequence[int]], bool]


class Product(NamedTuple):
    """The assumption that a size is the product of some factors, and `more`."""

    size: Size
    factors: tuple[Factor, ...]
    more: int = 0

    def numbered(self, numbers: Mapping[SSAValue, int]) -> Test:
        """Its test of a list of values, in which each size has the place that `numbers` gives for its scalar."""
        own, fixed = numbers[self.size.scalar], math.prod(each for each in self.factors if isinstance(each, int))
        others = [numbers[each.scalar] for each in self.factors if isinstance(each, Size)]
        more = self.more
        return lambda values: values[own] == fixed * math.prod([values[at] for at in others]) + more


class Within(NamedTuple):
    """The assumption that a size is from `least` to `most`."""

    size: Size
    least: int
    most: int

    def numbered(self, numbers: Mapping[SSAValue, int]) -> Test:
        own, least, most = numbers[self.size.scalar], self.least, self.most
        return lambda values: least <= values[own] <= most


class CannotPad(Exception):
    """An op needs these sizes exactly. Without any, it needs all that it meets."""

    def __init__(self, *sizes: Size | None) -> None:
        self.sizes = {size for size in sizes if size}
        self.op: Operation | None = None

    def __str__(self) -> str:
        if self.op is None:
            return "a size changes where XLA cannot be given one at run time"
        position = position_of(self.op)
        return f"{self.op.name}{f', from {position},' if position else ''} cannot be padded"
