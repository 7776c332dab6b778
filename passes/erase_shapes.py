"""Forget every result type that a rule can derive. It is the inverse of `infer-shapes`, for tests.

%y = lazy.matmul %x, %w -> tensor<32x8xf32>     becomes     %y = lazy.matmul %x, %w
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from lazyhlo.ir.module import walk
from lazyhlo.ir.op import LazyOp, infer, region_type
from lazyhlo.ir.types import UNKNOWN, types_of
from lazyhlo.ir.verifier import ensure_types
from lazyhlo.ir.xdsl_adapter import operands_of, set_type
from lazyhlo.passes.framework.statistics import count


@dataclass(frozen=True)
class EraseShapes(ModulePass):
    """Forget every result type that a rule can derive."""

    name = "erase-shapes"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        ensure_types(op)
        derived = [inner for inner in walk(op) if isinstance(inner, LazyOp) and _is_derived(inner)]
        for inner in derived:
            for result in inner.results:
                set_type(result, UNKNOWN.attr)
            count("types erased", len(inner.results))


def _is_derived(op: LazyOp) -> bool:
    # A constant's type is part of its value.
    if op.lead and op.arity == 0:
        return False
    return (
        bool(op.callee) or infer(op.attrs, types_of(operands_of(op)), tuple(map(region_type, op.regions))) is not None
    )
