"""What a step that calls Python does beforehand, so that a callback which raises costs no donated input.

A tensor that needs the failed callback stays pending, so the inputs that it is made from are *at risk*. Where it can,
a callback carries them as further operands. XLA then leaves them intact until the callback has run, and they are copied
only if it raises. The step copies any others before each run.
"""

from collections.abc import Iterable, Sequence
from functools import partial

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from lazyhlo.ir import dtypes, ops
from lazyhlo.ir.attrs import Attrs
from lazyhlo.ir.module import graph_of, walk
from lazyhlo.ir.op import LazyOp, tensor_of
from lazyhlo.ir.signature import DEVICE
from lazyhlo.ir.types import Tensor, types_of
from lazyhlo.passes.analysis.callbacks import callback_index, is_jax_callback
from lazyhlo.runtime.lazy.assembly import Boundary
from lazyhlo.runtime.lazy.callbacks import Site
from lazyhlo.runtime.lazy.step_mesh import Grid
from lazyhlo.runtime.lazy.structure import Structure

# Each carried operand costs each callback a NumPy view, which is about a sixteenth of what the smallest copy costs.
_MOST_CARRIERS = 16
# On any other platform, a callback's operands are copied to the host.
_LENDS_OPERANDS = "xla_ffi_python_cpu_callback"


class Precautions:
    """Callbacks are known by their index, and inputs by their parameter."""

    def __init__(
        self,
        module: ModuleOp,
        structure: Structure,
        boundary: Boundary,
        callers: Sequence[int],
        grid: Grid | None,
        may_carry: bool,
    ) -> None:
        """`callers` gives the node of each callback. The callbacks of `module` get their further operands."""
        found = {index: op for op in walk(module) if (index := _callback_of(op)) is not None}
        self.givers = {index for index, op in found.items() if _result_bytes(op) is not None}
        """The callbacks that give tensors. Whatever another one does, every result of the step is right."""
        looping = structure.requirements([node for node in structure.order if structure.origins[node].has_loops], set())
        # A loop may never end on placeholders, and other processes would take them for results.
        # On a mesh there is no choice: the other devices would wait for the one that failed, until XLA aborts.
        if grid is None:
            fatal = {index for index in self.givers if callers[index] in looping}
        else:
            fatal = self.givers if len({device.process_index for device in grid.devices}) > 1 else set()
        spoilable = structure.dependants(callers[index] for index in self.givers)
        needed = structure.requirements(spoilable, set(boundary.results) - spoilable)
        risked = boundary.donors if fatal else boundary.donors & needed
        self.at_risk = {parameter for parameter, node in enumerate(boundary.buffers) if node in risked}
        carriers = [found[index] for index in self.givers]
        self.carried: list[int] = []
        if may_carry and grid is None and len(carriers) <= _MOST_CARRIERS:
            self.carried = _carry(module, carriers, sorted(self.at_risk), structure, boundary)
        self.sites = [
            Site(
                types=types_of(found[index].results) if index in found and not _fills_buffers(found[index]) else (),
                is_contained=index not in fatal,
                feeds_loop=index in self.givers and node in looping,
                later=partial(_later, structure, callers, node) if index in self.givers else tuple,
                carried=len(self.carried) if index in self.givers else 0,
            )
            for index, node in enumerate(callers)
        ]
        saved = sum(tensor_of(graph_of(module).body.args[parameter]).nbytes for parameter in self.carried)
        self.recovery_bytes = 2 * saved + sum(_result_bytes(op) or 0 for op in carriers)
        """What placeholders and saved inputs may take."""


def _later(structure: Structure, callers: Sequence[int], node: int) -> list[int]:
    dependants = structure.dependants([node])
    return [index for index, caller in enumerate(callers) if caller in dependants]


def _callback_of(op: LazyOp) -> int | None:
    if isinstance(op, ops.KernelOp):
        return op.attrs.callback  # type: ignore[no-any-return]
    return callback_index(op) if is_jax_callback(op) else None


def _handler(op: LazyOp) -> str:
    return str(op.attrs.handler if isinstance(op, ops.KernelOp) else op.attrs.call_target_name)


def _fills_buffers(op: LazyOp) -> bool:
    """Whether its function writes into the results and returns nothing."""
    return _handler(op).startswith("xla_buffer_")


def _result_bytes(op: LazyOp) -> int | None:
    """The size of the tensors that `op` gives, or None if it gives none."""
    sizes = [type_.nbytes for type_ in types_of(op.results) if isinstance(type_, Tensor)]
    return sum(sizes) if sizes else None


def _carry(
    module: ModuleOp, carriers: Sequence[LazyOp], parameters: Sequence[int], structure: Structure, boundary: Boundary
) -> list[int]:
    """Make as many as possible of these parameters operands of every carrier, and return those."""
    body = graph_of(module).body
    if not all(op.parent is body and _handler(op) == _LENDS_OPERANDS for op in carriers):
        return []
    # Without a result of its type an input is not reused. NumPy has no view of elements that are less than a byte.
    types = {
        type_ for type_ in boundary.result_types if dtypes.NUMPY[type_.dtype].isbuiltin == 1 or type_.dtype == "bf16"
    }
    carried = [
        parameter
        for parameter in parameters
        if tensor_of(body.args[parameter]) in types and structure.origins[boundary.buffers[parameter]].space == DEVICE
    ]
    for op in carriers if carried else ():
        _add_operands(op, [body.args[parameter] for parameter in carried])
    return carried


def _add_operands(op: LazyOp, values: Sequence[SSAValue]) -> None:
    entries = dict(op.attrs.entries())
    if "operand_layouts" in entries:
        known, added = entries["operand_layouts"][1:-1], row_major(map(tensor_of, values))[1:-1]
        entries["operand_layouts"] = f"[{known}, {added}]" if known else f"[{added}]"
    op.attrs, op.operands = Attrs.read(type(op), entries), [*op.operands, *values]


def row_major(types: Iterable[Tensor]) -> str:
    """A custom call's list of layouts, for NumPy's order of elements."""
    orders = [(list(reversed(range(type_.rank))) or "", type_.rank) for type_ in types]
    return f"[{', '.join(f'dense<{order}> : tensor<{rank}xindex>' for order, rank in orders)}]"
