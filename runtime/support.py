"""Refusing, before XLA sees it, a program that the target cannot run."""

import math

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from lazyhlo.ir import ops
from lazyhlo.ir.errors import Error, plural
from lazyhlo.ir.module import graph_of, walk
from lazyhlo.ir.op import LazyOp
from lazyhlo.ir.partitioning import module_count, partition_count
from lazyhlo.ir.text.syntax import quote
from lazyhlo.ir.types import Tensor, types_of
from lazyhlo.ir.xdsl_adapter import position_of
from lazyhlo.lowering.reading.diagnosis import HLO_DIALECTS, foreign_dialect
from lazyhlo.passes.analysis.callbacks import callback_index, is_jax_callback
from lazyhlo.runtime.targets import Target

# The partitioner calls the Python object at the address that they hold.
_HOLD_AN_ADDRESS = ("InspectSharding", "CustomSPMDPartitioning")
_ABSENT_FUNCTION = "this op calls a Python function of the process that wrote the program, which is not here"
# They wait for ever, or abort the process, when nobody is at the other end.
_NEED_A_PEER = ("lazy.infeed", "lazy.outfeed", "lazy.send", "lazy.recv")


def check_support(module: ModuleOp, target: Target, callback_count: int, has_keepalives: bool = False) -> None:
    graph = graph_of(module)
    op: Operation = graph
    device_count, most_tiles = partition_count(module), target.description.most_result_tiles
    try:
        if (replicas := module_count(module, "mhlo.num_replicas")) > 1:
            raise Error(f"the program has {replicas} replicas; lazyhlo runs several devices through a mesh only")
        for space in {port.memory for port in (*graph.signature.parameters, *graph.signature.results) if port.memory}:
            target.check_space(space)
        for op in walk(module):
            if isinstance(op, ops.MeshOp):
                _check_axis_names(op)
            elif isinstance(op, ops.CustomCallOp) and op.attrs.call_target_name in _HOLD_AN_ADDRESS:
                if not has_keepalives:
                    raise Error(_ABSENT_FUNCTION)
            elif isinstance(op, LazyOp) and (op.effectful or op.takes_any_type or op.destination or op.lead):
                _check_op(op, target, device_count, callback_count)
            elif most_tiles is not None:
                _check_size(op, most_tiles, device_count)
    except Error as error:
        raise Error(error.message, position_of(op)) from None


def _check_op(op: LazyOp, target: Target, device_count: int, callback_count: int) -> None:
    # On one device XLA drops a collective, whichever others it names.
    groups = getattr(op.attrs, "replica_groups", None) or getattr(op.attrs, "source_target_pairs", None)
    if isinstance(groups, tuple) and (highest := max(map(max, filter(None, groups)), default=0)) >= device_count:
        raise Error(f"{op.name} involves process {highest}, but the program runs on {plural(device_count, 'device')}")
    if isinstance(op, ops.OpaqueOp):
        _check_dialect(op)
    if isinstance(op, ops.TransferOp):
        target.check_space(op.attrs.space)
    elif op.name in _NEED_A_PEER and target.platform == "cpu":
        raise Error(f"{op.name} talks to a host that lazyhlo does not provide on {target.name}")
    elif _callbacks_needed(op) > callback_count:
        raise Error(_ABSENT_FUNCTION)


def _check_dialect(op: ops.OpaqueOp) -> None:
    """Of MLIR's own dialects, XLA takes only what computes shapes."""
    name = op.attrs.op_name
    dialect = name.partition(".")[0]
    is_for_shapes = dialect in ("builtin", "shape", "tensor") or name in ("arith.constant", "arith.index_cast")
    is_scalar = dialect == "arith" and not any(isinstance(type_, Tensor) for type_ in types_of(op.results))
    if dialect not in HLO_DIALECTS and not is_for_shapes and not is_scalar:
        raise Error(f"{name}: {foreign_dialect(dialect)}")


def _check_axis_names(op: ops.MeshOp) -> None:
    """XLA misreads the escapes that MLIR writes, and aborts on some."""
    for name, _ in op.attrs.mesh.axes:
        if quote(name) != f'"{name}"':
            raise Error(f"XLA cannot take the mesh axis {name!r}; name it in ASCII, with no quote or backslash")


def _check_size(op: Operation, most_tiles: int, device_count: int) -> None:
    for type_ in types_of(op.results):
        if isinstance(type_, Tensor) and type_.size > most_tiles:
            *outer, last = type_.shape
            tile = 8 if type_.dtype.startswith("complex") else 16
            if math.prod(outer) * -(-last // tile) // device_count > most_tiles:
                limit = f"2^32 runs of up to {tile} elements along the last dimension"
                raise Error(f"{op.name} gives {type_}, but this jaxlib cannot compile {limit}, or more, for CPU")


def _callbacks_needed(op: LazyOp) -> float:
    if isinstance(op, ops.KernelOp) and op.attrs.callback is not None:
        return int(op.attrs.callback) + 1 if op.attrs.callback >= 0 else math.inf
    if is_jax_callback(op):
        index = callback_index(op)
        return math.inf if index is None else index + 1
    return 0
