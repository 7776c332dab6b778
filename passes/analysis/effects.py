"""Which ops do more than compute their results."""

from functools import cache

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation

from lazyhlo.ir.module import callees_first
from lazyhlo.ir.op import RECORDS, LazyOp, touches_token
from lazyhlo.ir.xdsl_adapter import ops_of


def ops_with_effects(module: ModuleOp) -> set[Operation]:
    """Every op for which `has_effects` holds, found in one walk. Types must have been inferred."""
    found: set[Operation] = set()
    functions_with_effects: set[str] = set()
    always_pure = set(filter(_is_always_pure, RECORDS.values()))

    def visit(block: Block) -> bool:
        count_before = len(found)
        for op in ops_of(block):
            if type(op) in always_pure:
                continue
            if op.regions or op.callee:
                in_regions = [visit(region.block) for region in op.regions]
                calls_one = op.callee and getattr(op.attrs, op.callee) in functions_with_effects
                if any(in_regions) or calls_one or op.has_own_effects(op.attrs) or touches_token(op):
                    found.add(op)
            elif op.has_effects(op.attrs):
                found.add(op)
        return len(found) > count_before

    for function in callees_first(module):
        if visit(function.body):
            functions_with_effects.add(function.sym_name)
    return found


@cache
def _is_always_pure(record: type[LazyOp]) -> bool:
    return record.is_always_pure()
