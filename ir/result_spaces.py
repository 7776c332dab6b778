"""The memory space that a result is created in."""

from dataclasses import replace

from xdsl.ir import BlockArgument, OpResult, SSAValue

from lazyhlo.ir.functions import GraphOp
from lazyhlo.ir.ops.memory import TransferOp
from lazyhlo.ir.signature import DEVICE, Port
from lazyhlo.ir.xdsl_adapter import operands_of


def stated_space(value: SSAValue, graph: GraphOp) -> str:
    """The space of the parameter or transfer that `value` is, looking through barriers. Compute is on the device."""
    while isinstance(value, OpResult) and value.op.name == "lazy.optimization_barrier":
        value = operands_of(value.op)[value.index]
    if isinstance(value, BlockArgument) and value.block is graph.body:
        return graph.signature.parameters[value.index].memory or DEVICE
    return str(value.owner.attrs.space) if isinstance(value.owner, TransferOp) else DEVICE


def result_ports(graph: GraphOp) -> tuple[Port, ...]:
    """The graph's results, where one that names no space has that of its value."""
    ports = list(graph.signature.results)
    for index, value in enumerate(graph.returned):
        if ports[index].memory is None and (space := stated_space(value, graph)) != DEVICE:
            ports[index] = replace(ports[index], memory=space)
    return tuple(ports)
