"""Telling whether one op can stand for another."""

from collections.abc import Hashable
from typing import Any

from xdsl.ir import SSAValue

from lazyhlo.ir.types import types_of
from lazyhlo.ir.xdsl_adapter import operands_of, ops_of


def inputs_of(op: Any) -> list[SSAValue]:
    """An op's operands, and then what its regions use from outside."""
    outer: dict[SSAValue, int] = {}
    if op.regions:
        _describe_regions(op, {}, outer)
    return [*operands_of(op), *outer]


def form_of(op: Any) -> tuple[Hashable, ...]:
    """What is equal for ops that compute the same from their `inputs_of`. The first item is the attributes."""
    if not op.regions:
        return op.attrs, types_of(operands_of(op)), types_of(op.results)
    outer: dict[SSAValue, int] = {}
    regions = _describe_regions(op, {}, outer)
    return op.attrs, types_of([*operands_of(op), *outer]), types_of(op.results), regions


def _describe_regions(op: Any, inner: dict[SSAValue, int], outer: dict[SSAValue, int]) -> Hashable:
    """The regions' ops and wiring. Values are numbered in `inner` if the regions define them, and else in `outer`."""
    parts: list[Hashable] = []
    for region in op.regions:
        parts.append(types_of(region.block.args))
        inner.update({value: len(inner) + place for place, value in enumerate(region.block.args)})
        for child in ops_of(region.block):
            wiring = [inner[x] if x in inner else ~outer.setdefault(x, len(outer)) for x in operands_of(child)]
            parts.append((child.attrs, tuple(wiring), types_of(child.results), _describe_regions(child, inner, outer)))
            inner.update({value: len(inner) + place for place, value in enumerate(child.results)})
    return tuple(parts)
