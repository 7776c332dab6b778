"""Finding runs: stretches of a block in which the same ops come round again and again, wired the same way.

Only *work* ops count. The others are *views*, which make or relabel a value for almost nothing. `cse` shares those
between trips irregularly, so each is looked at as a part of how its user *reads* a value.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

from xdsl.ir import Block, Operation, SSAValue

from lazyhlo.ir import ops
from lazyhlo.ir.op import tensor_of
from lazyhlo.ir.types import Tensor, types_of
from lazyhlo.ir.xdsl_adapter import erase_op, operands_of, ops_of, scope_at
from lazyhlo.passes.analysis.callbacks import is_jax_callback
from lazyhlo.passes.analysis.likeness import form_of, inputs_of

MOST_LAG = 4
"""How many trips back a trip may read."""
LEAST_TRIPS = 8
_VIEWS = frozenset(
    {ops.ConstantOp, ops.IotaOp, ops.SliceOp, ops.ReshapeOp, ops.TransposeOp, ops.BroadcastInDimOp, ops.ConvertOp}
)
# These keep the search linear.
_MOST_VIEWS_IN_A_ROW, _MOST_PERIODS = 8, 12
_LARGEST_VARYING_CONSTANT = 4096
# A loop counts in i32.
_INDEX_LIMIT = 2**31


class Read(NamedTuple):
    """A value as views of `root`, innermost first. Without a root, the first of them is a constant or an iota."""

    root: SSAValue | None
    views: list[Any]


class Run(NamedTuple):
    """`trips` times `period` work ops, from the one numbered `start`."""

    start: int
    period: int
    trips: int

    @property
    def stop(self) -> int:
        return self.start + self.period * self.trips


class Work:
    """The work ops of a block, numbered in order. They keep their numbers when runs among them are replaced."""

    def __init__(self, block: Block, effects: set[Operation]) -> None:
        self.block = block
        self.ops: list[Any] = []
        depths: dict[Any, int] = {}
        for op in ops_of(block)[:-1]:
            if type(op) in _VIEWS and not op.attrs.extra:
                depth = 1 + max([depths.get(value.owner, 0) for value in operands_of(op)], default=0)
                if depth <= _MOST_VIEWS_IN_A_ROW:
                    depths[op] = depth
                    continue
            self.ops.append(op)
        self.numbers: dict[Any, int] = {op: number for number, op in enumerate(self.ops)}
        self._reads: dict[int, list[Read]] = {}
        kinds: dict[Hashable, int] = {}
        self._kinds = [kinds.setdefault(op if op in effects else _kind_of(op), len(kinds)) for op in self.ops]

    def is_view(self, op: Any) -> bool:
        return type(op) in _VIEWS and op.parent is self.block and op not in self.numbers and not op.attrs.extra

    def read_of(self, value: SSAValue) -> Read:
        views = []
        root: SSAValue | None = value
        while root is not None and self.is_view(owner := root.owner):
            views.append(owner)
            root = next(iter(operands_of(owner)), None)  # type: ignore[arg-type]
        return Read(root, views[::-1])

    def reads_of(self, number: int) -> list[Read]:
        if number not in self._reads:
            self._reads[number] = [self.read_of(value) for value in inputs_of(self.ops[number])]
        return self._reads[number]

    def erase(self, op: Any) -> None:
        """Erase `op`, and the views that only it used."""
        inputs = inputs_of(op)
        erase_op(op)
        self._reads.clear()
        for value in inputs:
            if value.first_use is None and self.is_view(value.owner):
                self.erase(value.owner)

    def runs(self) -> Iterator[Run]:
        """The runs from first to last. The caller may replace each, and a later one can then read its stacks."""
        places: dict[int, list[int]] = defaultdict(list)
        ranks = []
        for number, kind in enumerate(self._kinds):
            ranks.append(len(places[kind]))
            places[kind].append(number)
        searched: dict[int, int] = {}
        for start, (kind, rank) in enumerate(zip(self._kinds, ranks, strict=True)):
            for again in places[kind][rank + 1 : rank + 1 + _MOST_PERIODS]:
                period = again - start
                if self.ops[start].parent is None or start + LEAST_TRIPS * period > len(self.ops):
                    break
                if searched.get(period, 0) > start or self._kinds[start + (LEAST_TRIPS - 1) * period] != kind:
                    continue
                first, stop = self._stretch(start, period)
                searched[period] = stop
                if (trips := (stop + period - first) // period) >= LEAST_TRIPS:
                    yield Run(first, period, trips)
                    if any(op.parent is None for op in self.ops[first : stop + period]):
                        # What is left of the stretch now reads from the new loop, and is searched again.
                        del searched[period]
                    else:
                        # Longer trips over the same ops would be no better.
                        searched.update({period * times: stop for times in range(2, _MOST_PERIODS + 1)})

    def _stretch(self, start: int, period: int) -> tuple[int, int]:
        """The numbers from `start` on of the ops that are wired like the op one period later, as a range."""
        first, number, wirings = start, start, list[list[int | None]]()
        while number + period < len(self.ops) and (wiring := self._wiring(number, period)) is not None:
            if number - period >= start and wiring != wirings[number - period - start]:
                break
            # What every trip shares has to be there before the first.
            first = max([first, *(shared + 1 for shared in wiring if shared is not None)])
            wirings.append(wiring)
            number += 1
        return first, number

    def _wiring(self, number: int, period: int) -> list[int | None] | None:
        """How an op and the one a period later read each input, or None if they differ.

        A value that both read is given by the number of its op, or -1. None stands for each reading its own trip's
        value, or that of a trip shortly before.
        """
        later = number + period
        if self._kinds[number] != self._kinds[later] or not (self.ops[number].parent and self.ops[later].parent):
            return None
        wiring: list[int | None] = []
        for (root, views), (next_root, next_views) in zip(self.reads_of(number), self.reads_of(later), strict=True):
            if len(views) != len(next_views) or not all(map(_are_alike, views, next_views)):
                return None
            source = -1 if root is None else self.numbers.get(root.owner, -1)
            if root is next_root:
                wiring.append(source)
            elif source >= max(0, number - MOST_LAG * period) and self._follows(root, next_root, source + period):
                wiring.append(None)
            else:
                return None
        return wiring

    def _follows(self, root: Any, next_root: Any, number: int) -> bool:
        is_placed = next_root is not None and next_root.owner is self.ops[number] and next_root.index == root.index
        return is_placed and next_root.type == root.type


def _kind_of(op: Any) -> Hashable:
    """What is equal for ops that one op of a loop's body can stand for."""
    if not op.results or not all(isinstance(type_, Tensor) for type_ in types_of([*inputs_of(op), *op.results])):
        return op
    if op.callee or isinstance(op, ops.KernelOp) or is_jax_callback(op):
        return op
    attrs, *wiring = form_of(op)
    # Parts of a model that have names of their own stay apart, for the profiler and for later passes.
    return ops.PadOp if is_placing(op) else attrs, scope_at(op.location), *wiring


def is_placing(op: Any) -> bool:
    """Whether `op` is a pad that only puts its operand somewhere in a larger array, as a slice's gradient does."""
    if type(op) is not ops.PadOp or op.attrs.extra or any(op.interior_padding):
        return False
    return min((0, *op.edge_padding_low, *op.edge_padding_high)) == 0 and tensor_of(op.result).size < _INDEX_LIMIT


def _are_alike(view: Any, other: Any) -> bool:
    """Whether two views differ at most in where they slice, or in a small constant's value."""
    if view.attrs is other.attrs:
        return True
    if type(view) is not type(other) or types_of(view.results) != types_of(other.results):
        return False
    if type(view) is ops.SliceOp:
        return {*view.strides, *other.strides} == {1} and tensor_of(view.operand).size < _INDEX_LIMIT
    return type(view) is ops.ConstantOp and view.value.type.nbytes <= _LARGEST_VARYING_CONSTANT
