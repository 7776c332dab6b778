"""XLA walks calls by recursion, on a thread whose stack holds fewer than 200 levels."""

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block

from lazyhlo.ir.errors import Error
from lazyhlo.ir.limits import MAX_REGION_DEPTH
from lazyhlo.ir.module import callees_first, functions_of
from lazyhlo.ir.xdsl_adapter import ops_of, position_of
from lazyhlo.passes.dce import DeadCodeElimination
from lazyhlo.passes.inline import Inline


def flatten_deep_calls(module: ModuleOp) -> int:
    if len(functions_of(module)) == 1 or _depth(module) <= MAX_REGION_DEPTH:
        return 0
    flatten(module)
    if _depth(module) > MAX_REGION_DEPTH:
        message = f"regions, and calls that cannot be inlined, nest deeper than the limit of {MAX_REGION_DEPTH}"
        raise Error(message, position_of(callees_first(module)[0]))
    return 1


def flatten(module: ModuleOp) -> None:
    if len(functions_of(module)) > 1:
        Inline().apply(Context(), module)
        DeadCodeElimination().apply_typed(module)


def _depth(module: ModuleOp) -> int:
    """How deep calls and regions nest, counted together."""
    depths: dict[str, int] = {}

    def within(block: Block) -> int:
        deepest = 0
        for op in ops_of(block):
            if op.callee:
                deepest = max(deepest, 1 + depths[getattr(op.attrs, op.callee)])
            for region in op.regions:
                deepest = max(deepest, 1 + within(region.block))
        return deepest

    for function in callees_first(module):
        depths[function.sym_name] = within(function.body)
    return max(depths.values())
