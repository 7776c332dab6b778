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
from lazyhlo.ir.module import callees_first, copy_op, functions_of, walk
from lazyhlo.ir.op import LazyOp
from lazyhlo.ir.xdsl_adapter import operands_of, ops_of, position_of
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
            function = functions[call.attrs.callee]
            mapping = dict[SSAValue, SSAValue](zip(function.body.args, operands_of(call), strict=True))
            assert call.parent is not None
            for inner in ops_of(function.body)[:-1]:
                call.parent.insert_op_before(copy_op(inner, mapping), call)
            return [mapping[value] for value in function.returned]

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
