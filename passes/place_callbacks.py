"""On a mesh, run each kernel and callback once, on whole values and on the first device.

    %y = lazy.kernel @f(%x)     becomes     %whole = lazy.sharding_constraint %x      (replicated)
                                            %once = lazy.kernel @f(%whole)            (on device 0)
                                            %y = lazy.sharding_constraint %once       (replicated)

Left alone, the partitioner would call it on each device. One inside a `manual_computation` is meant for each device,
and stays. A step that calls Python on a mesh starts with this pass, whatever its pipeline.
"""

from dataclasses import dataclass
from itertools import count as numbers

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from lazyhlo.ir import ops
from lazyhlo.ir.attrs import Attrs
from lazyhlo.ir.module import functions_of, graph_of, walk
from lazyhlo.ir.op import LazyOp, tensor_of
from lazyhlo.ir.partitioning import meshes_of
from lazyhlo.ir.sharding import Mesh, Sharding
from lazyhlo.ir.text.syntax import show_name
from lazyhlo.ir.types import Tensor, type_of
from lazyhlo.passes.analysis.callbacks import is_jax_callback
from lazyhlo.passes.framework.statistics import count
from lazyhlo.passes.framework.typed_pass import TypedPass

_FIRST_DEVICE = Mesh((), (0,))


@dataclass(frozen=True)
class PlaceCallbacks(TypedPass):
    """On a mesh, run each kernel and callback once, on the first device."""

    name = "place-callbacks"

    def apply_typed(self, op: ModuleOp) -> None:
        grid = next((name for name, mesh in meshes_of(op).items() if mesh.size > 1), None)
        for callback in filter(_takes_whole_values, walk(graph_of(op))) if grid else ():
            # JAX has placed its own, but for ordered ones.
            if "sdy.sharding" not in (entries := dict(callback.attrs.entries())):
                shardings = ", ".join([f"<@{show_name(_first_device(op))}, []>"] * len(callback.results))
                entries["sdy.sharding"] = f"#sdy.sharding_per_value<[{shardings}]>"
                callback.attrs = Attrs.read(type(callback), entries)
            _replicate_around(callback, str(grid))
            count("callbacks placed")


def _takes_whole_values(op: Operation) -> bool:
    is_whole = is_jax_callback(op) and "partitioned" not in op.attrs.call_target_name  # type: ignore[attr-defined]
    if not is_whole and not isinstance(op, ops.KernelOp):
        return False
    outer = op.parent_op()
    while outer is not None and not isinstance(outer, ops.ManualComputationOp):
        outer = outer.parent_op()
    return outer is None


def _first_device(module: ModuleOp) -> str:
    """The name of the mesh that holds only the first device. It is added if the module lacks it."""
    meshes = meshes_of(module)
    if known := next((name for name, mesh in meshes.items() if mesh == _FIRST_DEVICE), None):
        return known
    taken = {*meshes, *functions_of(module)}
    name = next(name for name in map("mesh_{}".format, numbers(1)) if name not in taken)
    module.body.block.insert_op_before(ops.MeshOp.build(sym_name=name, mesh=_FIRST_DEVICE), graph_of(module))
    return name


def _replicate_around(op: LazyOp, mesh: str) -> None:
    assert op.parent is not None
    # Gathering the operands first spares the partitioner a step that it warns about.
    for index, operand in enumerate(tuple(op.operands)):
        if isinstance(type_of(operand), Tensor):
            op.parent.insert_op_before(gather := _replicated(operand, mesh, op), op)
            op.operands[index] = gather.results[0]
    # Returned as it is, a result is said to be replicated, but only the first device has its values.
    for result in op.results:
        if isinstance(type_of(result), Tensor):
            uses = list(result.uses)
            op.parent.insert_op_after(spread := _replicated(result, mesh, op), op)
            for use in uses:
                use.operation.operands[use.index] = spread.results[0]


def _replicated(value: SSAValue, mesh: str, callback: LazyOp) -> LazyOp:
    sharding = Sharding(mesh, ((),) * tensor_of(value).rank)
    return ops.ShardingConstraintOp.build(value, sharding=str(sharding), location=callback.location)
