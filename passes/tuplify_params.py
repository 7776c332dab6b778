"""Pass the parameters as one tuple when there are many. A TPU v3 refuses more than about 3,300 flat ones.

    lazy.graph @main(%a: tensor<f32>, %b: tensor<f32>)
becomes
    lazy.graph @main(tuple<%a: tensor<f32>, %b: tensor<f32>>)

The elements keep their names, aliases, memory spaces and shardings, and callers still pass a flat list.
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from lazyhlo.ir.errors import UsageError
from lazyhlo.ir.module import graph_of
from lazyhlo.passes.framework.statistics import count
from lazyhlo.passes.framework.target import target


@dataclass(frozen=True)
class TuplifyParams(ModulePass):
    """Pass the parameters as one tuple when there are at least `threshold` of them."""

    name = "tuplify-params"
    threshold: int | None = None
    """The target's by default."""

    def __post_init__(self) -> None:
        if isinstance(self.threshold, bool) or (self.threshold or 0) < 0:
            raise UsageError(f"the threshold of {self.name} must be a count of parameters, not {self.threshold}")

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        graph = graph_of(op)
        if len(graph.body.args) >= (target().tuple_threshold if self.threshold is None else self.threshold):
            graph.update_signature(tupled=True)
        count("parameters tupled", len(graph.body.args) if graph.signature.tupled else 0)
