"""Let the stages of an earlier memory plan be inlined again, after which `cse` merges its recomputations.

    %y = lazy.call @planned_stage_0(%x) {mhlo.frontend_attributes = {inlineable = "false"}}
becomes
    %y = lazy.call @planned_stage_0(%x)
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from lazyhlo.ir import ops
from lazyhlo.ir.module import walk
from lazyhlo.passes.framework.statistics import count
from lazyhlo.passes.framework.typed_pass import TypedPass
from lazyhlo.passes.planning.writing import NOT_INLINEABLE, STAGE_PREFIX


@dataclass(frozen=True)
class ReleaseStages(TypedPass):
    """Let the stages of an earlier memory plan be inlined again."""

    name = "release-stages"

    def apply_typed(self, op: ModuleOp) -> None:
        for call in walk(op):
            is_kept_apart = isinstance(call, ops.CallOp) and call.attrs.extra == NOT_INLINEABLE
            if is_kept_apart and call.attrs.callee.startswith(STAGE_PREFIX):
                call.attrs = call.attrs.of(ops.CallOp, {"callee": call.attrs.callee})
                count("stages released")
