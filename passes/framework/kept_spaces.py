"""Keeping each result in its memory space across a pass, so that no pass has to.

A result that names no space has that of its value. It would move if a pass let a host value stand in for one on the
device, as removing a needless reshape of a host parameter does.
"""

from collections.abc import Container, Sequence
from dataclasses import replace

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from lazyhlo.ir import ops
from lazyhlo.ir.module import graph_of
from lazyhlo.ir.result_spaces import stated_space


def result_spaces(module: ModuleOp) -> list[str]:
    graph = graph_of(module)
    return [stated_space(value, graph) for value in graph.returned]


def keep_result_spaces(module: ModuleOp, before: Sequence[str], old_ops: Container[Operation] | None = None) -> None:
    """Name its earlier space on each result that has left it, unless the pass changed the number of results.

    With `old_ops`, a result that is a transfer not among them has been moved on purpose, and stays moved.
    """
    graph = graph_of(module)
    signature = graph.signature
    # What an outside pass leaves has not been verified yet.
    if not isinstance(graph.body.last_op, ops.ReturnOp) or len(graph.body.args) != len(signature.parameters):
        return
    after, ports = result_spaces(module), list(signature.results)
    if after == before or not len(after) == len(before) == len(ports):
        return
    for index, value in enumerate(graph.returned):
        is_meant = old_ops is not None and isinstance(value.owner, ops.TransferOp) and value.owner not in old_ops
        if after[index] != before[index] and not ports[index].memory and not is_meant:
            ports[index] = replace(ports[index], memory=before[index])
    graph.update_signature(results=tuple(ports))
