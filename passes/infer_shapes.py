"""Give every result its type, from the shape rules alone. Nothing is allocated or computed.

%y = lazy.matmul %x, %w     becomes     %y = lazy.matmul %x, %w -> tensor<32x8xf32>
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from lazyhlo.ir.verifier import ensure_types
from lazyhlo.passes.framework.statistics import count
from lazyhlo.passes.framework.typed_pass import TypedPass


@dataclass(frozen=True)
class InferShapes(TypedPass):
    """Give every result its type, allocating nothing."""

    name = "infer-shapes"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        count("types inferred", ensure_types(op))

    def apply_typed(self, op: ModuleOp) -> None:
        count("types inferred", 0)
