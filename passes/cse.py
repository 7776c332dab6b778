"""Merge ops that compute the same thing from the same operands.

    %a = lazy.add %x, %y                    %a = lazy.add %x, %y
    %b = lazy.add %x, %y        becomes     %c = lazy.multiply %a, %a
    %c = lazy.multiply %a, %b

Constants are equal when their bytes are, so 0.0 and -0.0 stay apart. Operands are never commuted, because that can
change which NaN comes out. Ops are merged within one block: the body of a reduction may not use outer values.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from lazyhlo.ir.module import functions_of
from lazyhlo.ir.op import LazyOp
from lazyhlo.ir.types import types_of
from lazyhlo.ir.xdsl_adapter import operands_of, ops_of
from lazyhlo.passes.analysis.effects import ops_with_effects
from lazyhlo.passes.framework.rewriting import sweep
from lazyhlo.passes.framework.statistics import count
from lazyhlo.passes.framework.typed_pass import TypedPass


@dataclass(frozen=True)
class CommonSubexpressionElimination(TypedPass):
    """Merge ops that compute the same thing."""

    name = "cse"

    def apply_typed(self, op: ModuleOp) -> None:
        effects = ops_with_effects(op)
        first_of_kind: dict[Hashable, LazyOp] = {}

        def merge(candidate: LazyOp) -> Sequence[SSAValue] | None:
            if not candidate.results or (effects and candidate in effects):
                return None
            first = first_of_kind.setdefault((id(candidate.parent), _fingerprint(candidate, {})), candidate)
            return None if first is candidate else first.results

        for function in functions_of(op).values():
            count("ops merged", sweep(function.body, merge))


def _fingerprint(op: LazyOp, inner: dict[SSAValue, int]) -> Hashable:
    """Values that the op's regions define are numbered in order, and all others stand for themselves."""
    if not inner and not op.regions:
        return op.attrs, operands_of(op), types_of(op.results)
    parts: list[Hashable] = [
        op.attrs,
        tuple([inner.get(value, value) for value in operands_of(op)]),
        types_of(op.results),
    ]
    for region in op.regions:
        parts.append(types_of(region.block.args))
        _number(region.block.args, inner)
        for child in ops_of(region.block):
            parts.append(_fingerprint(child, inner))
            _number(child.results, inner)
    return tuple(parts)


def _number(values: Sequence[SSAValue], inner: dict[SSAValue, int]) -> None:
    for value in values:
        inner[value] = len(inner)
