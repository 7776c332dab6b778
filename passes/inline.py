"""Replace each call by the body of its function, so that later passes see one flat graph.

    %y = lazy.call @double(%x)      becomes     %y = lazy.add %x, %x

A call with attributes of its own, such as a sharding, stays. `dce` removes the functions that become unused.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from lazyhlo.ir import ops
from lazyhlo.ir.errors import Error
from lazyhlo.ir.module import callees_first, functions_of, walk
from lazyhlo.ir.names import copy_body
from lazyhlo.ir.op import LazyOp
from lazyhlo.ir.xdsl_adapter import operands_of, position_of
from lazyhlo.passes.framework.rewriting import sweep
from lazyhlo.passes.framework.statistics import count

# Nested calls can double a program at each level.
MAX_INLINED_OPS = 2_000_000


@dataclass(frozen=True)
class Inline(ModulePass):
    """Replace each call by the body of its function."""

    name = "inline"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        functions = functions_of(op)

        def expand(call: LazyOp) -> Sequence[SSAValue] | None:
            if not _is_plain_call(call):
                return None
            return copy_body(functions[call.attrs.callee], operands_of(call), call)

        order = callees_first(op)
        sizes: dict[str, int] = {}
        for function in order:
            body = walk(function)
            sizes[function.sym_name] = sum(sizes[inner.attrs.callee] if _is_plain_call(inner) else 1 for inner in body)
            if sizes[function.sym_name] > MAX_INLINED_OPS:
                message = f"inlining would give @{function.sym_name} more than {MAX_INLINED_OPS:,} ops"
                raise Error(message, position_of(function))
        for function in order:
            count("calls inlined", sweep(function.body, expand))


def _is_plain_call(op: LazyOp) -> bool:
    return type(op) is ops.CallOp and not op.attrs.extra
