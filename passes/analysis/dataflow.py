"""A graph's values and the ops between them, as a networkx graph, and which buffers it reuses."""

from typing import TYPE_CHECKING, Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block

from lazyhlo.ir import ops
from lazyhlo.ir.errors import Error
from lazyhlo.ir.module import graph_of
from lazyhlo.ir.names import scope_of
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
    """A node for each value of the graph and of its loops and branches, and an edge to each value made from it.

    A node has `value`, `op` (None for a parameter), `kind`, `type`, `bytes`, `memory`, `flops`, `position`, `scope`
    and `within`: the loop or branch that holds it, or None. `.graph` has the names of the parameters and results.
    No edge leads from one trip to the next, so there is no cycle. A loop has the flops of all that is within it.
    """
    import networkx

    ensure_types(module)
    graph, costs = graph_of(module), Costs(module)
    names = value_names(graph)
    network = networkx.DiGraph(
        parameters=[names[value] for value in graph.body.args], results=[names[value] for value in graph.returned]
    )

    def add(value: Any, op: Any, within: Any, sources: Any) -> None:
        if within and names[value] in network:  # Two regions may use one name.
            names[value] += f"#{len(network)}"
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
            position=position_of(op or within or graph),
            scope=scope_of(op or within),
            within=within,
        )
        network.add_edges_from((names[source], names[value]) for source in sources)

    bodies: list[tuple[Block, Any]] = [(graph.body, None)]
    for block, within in bodies:
        for argument in block.args:
            add(argument, None, within, [within.operands[argument.index]] if within else ())
        for op in ops_of(block):
            for result in op.results:
                add(result, op, within, reads_of(op))
            if isinstance(op, ops.WhileOp | ops.IfOp | ops.CaseOp):
                bodies += [(region.block, op) for region in op.regions]
        if within:
            given: Any = block.last_op.operands  # type: ignore[union-attr]
            is_condition = isinstance(within, ops.WhileOp) and block is within.regions[0].block
            pairs = zip([*given] * len(within.results) if is_condition else given, within.results, strict=True)
            network.add_edges_from((names[source], names[result]) for source, result in pairs)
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
