"""Writes in place, where XLA fails to see that a buffer is also read, or is written twice."""

from collections import defaultdict
from functools import reduce
from itertools import count
from operator import or_

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, SSAValue

from lazyhlo.ir import ops
from lazyhlo.ir.functions import FuncOp
from lazyhlo.ir.module import functions_of, walk
from lazyhlo.ir.op import LazyOp
from lazyhlo.ir.types import Tensor, type_of
from lazyhlo.ir.xdsl_adapter import operands_of, ops_of
from lazyhlo.passes.guards.calls import flatten
from lazyhlo.passes.guards.editing import Keeper

_WRITES = (ops.DynamicUpdateSliceOp, ops.ScatterOp)


def finish_updates_first(module: ModuleOp) -> int:
    """Compute an update before it is written, if it may be read from the buffer that it is written to.

    XLA fuses the read into the write unless both name the very same operand, so a reshape in between misleads it.
    """
    if not any(type(op) in _WRITES for op in walk(module)):
        return 0
    flatten(module)
    lineage, keeper = _Lineage(module), Keeper(module)
    for op in lineage.writes:
        pairs = len(op.operands) // 2
        places = [1] if type(op) is ops.DynamicUpdateSliceOp else range(pairs, len(op.operands))
        targets = operands_of(op)[: min(places)]
        for place in places:
            if any(lineage.may_read(op.operands[place], target) for target in targets):
                keeper.store(op, place)
    return keeper.calls


def separate_scatter_operands(module: ModuleOp) -> int:
    """XLA gives equal operands of one scatter the same buffer. A different number of calls keeps each apart."""
    keeper = Keeper(module)
    for op in walk(module):
        for place in range(len(op.results) if type(op) is ops.ScatterOp else 0):
            for _ in range(place):
                keeper.store(op, place)
    return keeper.calls


class _Lineage:
    """What each value is computed from, as a set of bits: the block arguments, and the sizes of the values between.

    XLA may find two values to be one, so it is not enough to follow the target itself.
    """

    def __init__(self, module: ModuleOp) -> None:
        self.writes: list[LazyOp] = []
        self._sources: dict[SSAValue, int] = {}
        self._sizes: dict[SSAValue, int] = {}
        self._size_bits: dict[int, int] = defaultdict(lambda: 1 << len(self._size_bits))
        self._source_numbers = count(1)
        for function in functions_of(module).values():
            self._visit(function.body, is_called=isinstance(function, FuncOp))

    def may_read(self, value: SSAValue, target: SSAValue) -> bool:
        # Bit 0 stands for the constants, which only a target that is made of nothing else can be merged with.
        sources = self._sources[target] & ~1 or 1
        return bool(self._sizes[value] & self._size(target) and self._sources[value] & sources)

    def _size(self, value: SSAValue) -> int:
        type_ = type_of(value)
        return self._size_bits[type_.nbytes] if isinstance(type_, Tensor) else -1

    def _visit(self, block: Block, is_called: bool = False) -> None:
        for argument in block.args:
            # A function may be passed one value twice.
            self._sources[argument] = -1 if is_called else 1 << next(self._source_numbers)
            self._sizes[argument] = self._size(argument)
        for op in ops_of(block):
            read = list(operands_of(op))
            for region in op.regions:
                self._visit(region.block)
                read += operands_of(region.block.last_op)
            sources = reduce(or_, map(self._sources.__getitem__, read), 0) or 1
            sizes = reduce(or_, map(self._sizes.__getitem__, read), 0)
            for result in op.results:
                self._sources[result], self._sizes[result] = sources, sizes | self._size(result)
            if type(op) in _WRITES:
                self.writes.append(op)
