"""A graph in parts: one that only calls functions, each of which is compiled as an executable of its own."""

from xdsl.dialects.builtin import ModuleOp

from lazyhlo.ir import ops
from lazyhlo.ir.attrs import Entries
from lazyhlo.ir.module import graph_of
from lazyhlo.ir.xdsl_adapter import ops_of

APART: Entries = (("lazy.apart", ""),)
"""The mark of such a call. It changes nothing about what the call computes."""


def is_in_parts(module: ModuleOp) -> bool:
    """Whether the graph only makes such calls, and each of its results is a different result of one."""
    graph = graph_of(module)
    calls, results = ops_of(graph.body)[:-1], graph.returned
    if not calls or not all(type(op) is ops.CallOp and op.attrs.extra == APART for op in calls):
        return False
    return len({*results}) == len(results) and all(value.owner is not graph.body for value in results)
