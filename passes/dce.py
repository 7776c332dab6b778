"""Remove the ops whose results nothing uses, and the functions that nothing calls. Ops with effects stay.

%unused = lazy.exponential %x
lazy.return %x                      becomes     lazy.return %x
"""

from dataclasses import dataclass
from operator import attrgetter

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation

from lazyhlo.ir.functions import FuncOp
from lazyhlo.ir.module import callees_first, symbols_used
from lazyhlo.ir.xdsl_adapter import erase_op, ops_of
from lazyhlo.passes.analysis.effects import ops_with_effects
from lazyhlo.passes.framework.rewriting import has_fixed_regions
from lazyhlo.passes.framework.statistics import count
from lazyhlo.passes.framework.typed_pass import TypedPass

_first_use = attrgetter("first_use")


@dataclass(frozen=True)
class DeadCodeElimination(TypedPass):
    """Remove unused ops and functions."""

    name = "dce"

    def apply_typed(self, op: ModuleOp) -> None:
        effects = ops_with_effects(op)
        functions = callees_first(op)
        called: set[str] = set()
        for function in reversed(functions):
            if isinstance(function, FuncOp) and function.sym_name not in called:
                erase_op(function)
                count("functions removed")
                continue
            count("ops removed", remove_unused(function.body, effects))
            if len(functions) > 1:
                called |= symbols_used(function)


def remove_unused(block: Block, effects: set[Operation]) -> int:
    removed = 0
    for op in reversed(ops_of(block)[:-1]):
        if not any(map(_first_use, op.results)) and op not in effects:
            erase_op(op)
            removed += 1
        elif op.regions and not has_fixed_regions(op):
            for region in op.regions:
                removed += remove_unused(region.block, effects)
    return removed
