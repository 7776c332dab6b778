"""The ops of a step's graph that call Python, and where they run on a mesh."""

import re
from collections.abc import Callable

from xdsl.ir import Operation, SSAValue

from lazyhlo.ir import ops
from lazyhlo.ir.attrs import Attrs
from lazyhlo.ir.module import walk
from lazyhlo.ir.op import LazyOp, tensor_of
from lazyhlo.ir.sharding import Mesh, Sharding
from lazyhlo.ir.types import Tensor, type_of

CALLBACK_INDEX = re.compile(r"\bindex = ([0-9]+)")
_CALLBACK_TARGET = re.compile(r"xla_(ffi_|buffer_)?(partitioned_)?python_\w+_callback")
_FIRST_DEVICE = Mesh((), (0,))


def is_jax_callback(op: Operation) -> bool:
    return isinstance(op, ops.CustomCallOp) and bool(_CALLBACK_TARGET.match(op.attrs.call_target_name))


def callback_index(op: LazyOp) -> int | None:
    """Which of the program's Python functions one of JAX's callbacks names."""
    match = CALLBACK_INDEX.search(repr(op.attrs))
    return int(match[1]) if match else None


def place_callbacks(graph: Operation, mesh: Mesh, name_of: Callable[[Mesh], str]) -> None:
    """Run each callback once, on whole values and on the first device, and send its results to every device."""
    for op in filter(_takes_whole_values, walk(graph)):
        # JAX has placed its own, but for ordered ones. Left alone, the partitioner would call it on each device.
        if "sdy.sharding" not in (entries := dict(op.attrs.entries())):
            shardings = ", ".join([f"<@{name_of(_FIRST_DEVICE)}, []>"] * len(op.results))
            op.attrs = Attrs.read(type(op), entries | {"sdy.sharding": f"#sdy.sharding_per_value<[{shardings}]>"})
        # Gathering the operands first spares the partitioner a step that it warns about.
        for index, operand in enumerate(tuple(op.operands)):
            if isinstance(type_of(operand), Tensor):
                op.parent.insert_op_before(gather := _replicated(operand, name_of(mesh)), op)
                op.operands[index] = gather.results[0]
        # Returned as it is, a result is said to be replicated, but only the first device has its values.
        for result in op.results:
            if isinstance(type_of(result), Tensor):
                uses = list(result.uses)
                op.parent.insert_op_after(spread := _replicated(result, name_of(mesh)), op)
                for use in uses:
                    use.operation.operands[use.index] = spread.results[0]


def _takes_whole_values(op: Operation) -> bool:
    is_whole = is_jax_callback(op) and "partitioned" not in op.attrs.call_target_name  # type: ignore[attr-defined]
    if not is_whole and not isinstance(op, ops.KernelOp):
        return False
    outer = op.parent_op()
    while outer is not None and not isinstance(outer, ops.ManualComputationOp):
        outer = outer.parent_op()
    return outer is None


def _replicated(value: SSAValue, mesh_name: str) -> LazyOp:
    return ops.ShardingConstraintOp.build(value, sharding=str(Sharding(mesh_name, ((),) * tensor_of(value).rank)))
