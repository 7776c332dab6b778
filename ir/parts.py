"""A graph in parts: one that only calls functions, each of which is compiled as an executable of its own."""

from xdsl.dialects.builtin import ModuleOp

from lazyhlo.ir import ops
from lazyhlo.ir.attrs import Entries
from lazyhlo.ir.functions import FunctionOp
from lazyhlo.ir.module import graph_of, walk
from lazyhlo.ir.op import LazyOp, touches_token
from lazyhlo.ir.partitioning import module_count, partition_count
from lazyhlo.ir.signature import DEVICE
from lazyhlo.ir.types import Tensor, types_of
from lazyhlo.ir.xdsl_adapter import ops_of

APART: Entries = (("lazy.apart", ""),)
"""The mark of such a call. It changes nothing about what the call computes."""


def is_in_parts(module: ModuleOp) -> bool:
    """Whether the graph only makes such calls, and they can run apart. If not, it is compiled whole."""
    graph = graph_of(module)
    calls, results = ops_of(graph.body)[:-1], graph.returned
    if not calls or not all(type(op) is ops.CallOp and op.attrs.extra == APART for op in calls):
        return False
    # Each result needs a buffer of its own.
    if len({*results}) < len(results) or any(value.owner is graph.body for value in results):
        return False
    passed = types_of([*graph.body.args, *(value for op in calls for value in op.results)])
    return all(isinstance(type_, Tensor) for type_ in passed) and only_computes(module)


def only_computes(module: ModuleOp) -> bool:
    """Whether the program runs in the memory of one device, and has no effects whose order parts would have to keep."""
    signature = graph_of(module).signature
    if any(port.memory not in (None, DEVICE) for port in (*signature.parameters, *signature.results)):
        return False
    if partition_count(module) > 1 or module_count(module, "mhlo.num_replicas") > 1:
        return False
    if not all(isinstance(op, FunctionOp) for op in ops_of(module.body.block)):
        return False
    every_op = [op for op in walk(module) if isinstance(op, LazyOp)]
    doubtful = {record for record in {type(op) for op in every_op} if not record.is_always_pure()}
    return not any(
        isinstance(op, ops.TransferOp | ops.KernelOp) or (type(op) in doubtful and _acts(op)) for op in every_op
    )


def _acts(op: LazyOp) -> bool:
    return touches_token(op) or (op.has_own_effects(op.attrs) and not isinstance(op, ops.OptimizationBarrierOp))
