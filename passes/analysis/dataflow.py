"""A graph's values and the ops between them, as a networkx graph, and which buffers it reuses."""

from typing import TYPE_CHECKING, Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block

from lazyhlo.ir.errors import Error
from lazyhlo.ir.module import graph_of
from lazyhlo.ir.result_spaces import stated_space
from lazyhlo.ir.text.printer import value_names
from lazyhlo.ir.types import type_of
from lazyhlo.ir.verifier import ensure_types
from lazyhlo.ir.xdsl_adapter import ops_of, position_of
from lazyhlo.passes.analysis.cost import Costs, module_flops
from lazyhlo.passes.analysis.liveness import Liveness, analyse_liveness
from lazyhlo.passes.analysis.tasks import reads_of

if TYPE_CHECKING:
    import networkx


def to_networkx(module: ModuleOp) -> "networkx.DiGraph":
    """A node for each value of the graph's body, by its name in the text, and an edge to each value made from it.

    A node has `value`, `op` (None for a parameter), `kind`, `type`, `bytes`, `memory`, `flops` and `position`. The
    names of the parameters and of the results are in `.graph`.
    """
    import networkx

    ensure_types(module)
    graph, costs = graph_of(module), Costs(module)
    names = value_names(graph)
    network = networkx.DiGraph(
        parameters=[names[value] for value in graph.body.args], results=[names[value] for value in graph.returned]
    )
    for value in [*graph.body.args, *(result for op in ops_of(graph.body) for result in op.results)]:
        op: Any = None if isinstance(value.owner, Block) else value.owner
        network.add_node(
            names[value],
            value=value,
            op=op,
            kind=op.name if op else "parameter",
            type=type_of(value),
            bytes=type_of(value).nbytes,
            memory=stated_space(value, graph),
            # An op with several results is paid for once.
            flops=costs.of_op(op) if op and value is op.results[0] else 0,
            position=position_of(op or graph),
        )
        network.add_edges_from((names[source], names[value]) for source in (reads_of(op) if op else ()))
    return network


def aliases(module: ModuleOp) -> dict[int, int]:
    """For each parameter whose buffer is reused, the result that reuses it. `alias-buffers` decides that."""
    parameters = graph_of(module).signature.parameters
    return {index: port.alias for index, port in enumerate(parameters) if port.alias is not None}


def flops(module: ModuleOp) -> int:
    """The arithmetic of one run, with the body of a loop counted once for each trip."""
    if not isinstance(module, ModuleOp):
        raise Error(f"flops takes a graph from lazyhlo.load or lazyhlo.parse, not a {type(module).__name__}")
    ensure_types(module)
    return module_flops(module)


def liveness(module: ModuleOp) -> Liveness:
    """The bytes that are live at each op, and the values at the peak."""
    ensure_types(module)
    return analyse_liveness(module)
