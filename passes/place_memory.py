"""Give every value a memory space: insert the transfers that compute needs, and remove those that cancel.

    %w: tensor<4xf32> {memory = pinned_host}
    %y = lazy.negate %w                         becomes     %0 = lazy.transfer %w to device
                                                            %y = lazy.negate %0

A result that names a space is transferred there, and one that does not takes the space of its value. A host value that
is only sliced, carried through a loop or passed to a function on its way to a transfer stays on the host: that is how
a program offloads a buffer piece by piece.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, SSAValue

from lazyhlo.ir import ops
from lazyhlo.ir.functions import FunctionOp, GraphOp
from lazyhlo.ir.module import functions_of, graph_of, walk
from lazyhlo.ir.op import LazyOp
from lazyhlo.ir.result_spaces import result_ports
from lazyhlo.ir.signature import DEVICE
from lazyhlo.ir.types import type_of
from lazyhlo.ir.xdsl_adapter import erase_op, operands_of
from lazyhlo.passes.framework.rewriting import insert_before, sweep
from lazyhlo.passes.framework.statistics import count
from lazyhlo.passes.framework.typed_pass import TypedPass

# They pass their first operand's elements on unchanged, which XLA can do in host memory.
_MOVERS = (ops.SliceOp, ops.DynamicSliceOp, ops.DynamicUpdateSliceOp, ops.ReshapeOp)


@dataclass(frozen=True)
class PlaceMemory(TypedPass):
    """Propagate memory spaces, inserting and cancelling transfers."""

    name = "place-memory"

    def apply_typed(self, op: ModuleOp) -> None:
        functions, graph = functions_of(op), graph_of(op)
        names_a_space = any(port.memory for port in (*graph.signature.parameters, *graph.signature.results))
        if not names_a_space and ops.TransferOp not in set(map(type, walk(op))):
            return
        for function in functions.values():
            _Placer(function, functions).run()
        graph.update_signature(results=result_ports(graph))


class _Placer:
    def __init__(self, function: FunctionOp, functions: dict[str, FunctionOp]) -> None:
        self.function, self.functions = function, functions
        # Values that are absent may be anywhere, such as a function's arguments.
        self.spaces: dict[SSAValue, str] = {}
        self.copies: dict[tuple[SSAValue, str, Block | None], SSAValue] = {}
        self.transfers: list[LazyOp] = []
        if isinstance(function, GraphOp):
            for argument, port in zip(function.body.args, function.signature.parameters, strict=True):
                self.spaces[argument] = port.memory or DEVICE

    def run(self) -> None:
        removed = sweep(self.function.body, self.place)
        for transfer in reversed(self.transfers):
            if transfer.result.first_use is None:
                erase_op(transfer)
                removed += 1
        count("transfers removed", removed)

    def place(self, op: LazyOp) -> Sequence[SSAValue] | None:
        operands, spaces = operands_of(op), self.spaces
        if isinstance(op, ops.TransferOp):
            return self.place_transfer(op)
        if isinstance(op, ops.OptimizationBarrierOp):
            spaces.update((new, spaces[old]) for old, new in zip(operands, op.results, strict=True) if old in spaces)
        elif isinstance(op, ops.ReturnOp):
            if op is self.function.terminator and isinstance(self.function, GraphOp):
                wanted = [port.memory for port in self.function.signature.results]
                op.operands = [self.in_space(*pair, op) for pair in zip(operands, wanted, strict=True)]
        else:
            self.place_compute(op)
        return None

    def place_transfer(self, op: LazyOp) -> Sequence[SSAValue] | None:
        if _is_removable(op):
            source = _origin(operands_of(op)[0])
            if self.spaces.get(source) == op.attrs.space:
                return [source]
            op.operands = [source]
            self.transfers.append(op)
        self.spaces[op.result] = op.attrs.space
        return None

    def place_compute(self, op: LazyOp) -> None:
        operands, spaces = operands_of(op), self.spaces
        is_on_device = not (op.takes_any_type or op.regions) and not (
            isinstance(op, _MOVERS) and operands[0] not in spaces
        )
        on_host = [index for index, value in enumerate(operands) if spaces.get(value, DEVICE) != DEVICE]
        if on_host:
            placed = list(operands)
            for index in on_host:
                if _computes_on_host(op) or self.only_moves(op, index):
                    is_on_device = False
                else:
                    placed[index] = self.in_space(operands[index], DEVICE, op)
            op.operands = placed
        if is_on_device:
            for result in op.results:
                spaces[result] = DEVICE

    def in_space(self, value: SSAValue, space: str | None, user: LazyOp) -> SSAValue:
        if space is None or self.spaces.get(value, DEVICE) == space:
            return value
        source = _origin(value)
        if self.spaces.get(source) == space:
            return source
        key = (source, space, user.parent)
        if key not in self.copies:
            (self.copies[key],) = insert_before(user, ops.TransferOp, source, space=space)
            self.spaces[self.copies[key]] = space
            count("transfers inserted")
        return self.copies[key]

    def only_moves(self, first: LazyOp, first_index: int) -> bool:
        """Whether the operand is only carried along, until a transfer or until nothing uses it."""
        pending, seen = [(first, first_index)], set[SSAValue]()
        while pending:
            carriers = self.carriers(*pending.pop())
            if carriers is None:
                return False
            for value in set(carriers) - seen:
                seen.add(value)
                pending += [(use.operation, use.index) for use in value.uses]  # type: ignore[misc]
        return True

    def carriers(self, op: LazyOp, index: int) -> Sequence[SSAValue] | None:
        """The values that hold operand `index` of `op` afterwards, or None if the op computes with it."""
        if isinstance(op, ops.TransferOp):
            return ()
        if isinstance(op, ops.ReturnOp):
            owner = op.parent_op()
            is_carried = isinstance(owner, ops.WhileOp) or (
                isinstance(owner, FunctionOp) and owner is not self.function
            )
            return () if is_carried else None
        if isinstance(op, ops.OptimizationBarrierOp | ops.WhileOp):
            return [op.results[index], *(region.block.args[index] for region in op.regions)]
        if isinstance(op, ops.CallOp):
            argument = self.functions[op.attrs.callee].body.args[index]
            dtype = type_of(argument).dtype  # type: ignore[attr-defined]
            return [argument, *(result for result in op.results if getattr(type_of(result), "dtype", "") == dtype)]
        if isinstance(op, _MOVERS) and index <= isinstance(op, ops.DynamicUpdateSliceOp):
            return op.results
        return None


def _is_removable(op: object) -> bool:
    return isinstance(op, ops.TransferOp) and not op.attrs.keep and not op.attrs.extra


def _origin(value: SSAValue) -> SSAValue:
    """The value before its transfer. Chains are shortened as they are met, so one step is enough."""
    return operands_of(value.owner)[0] if _is_removable(value.owner) else value  # type: ignore[arg-type]


def _computes_on_host(op: LazyOp) -> bool:
    return '_xla_compute_type = "host"' in dict(op.attrs.extra).get("mhlo.frontend_attributes", "")
