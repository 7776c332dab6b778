"""The traced ops of one operator. Calls that differ only in where they slice may share one."""

import dataclasses
from typing import Any

from torch import get_default_dtype

from lazyhlo.frontend.torch.aten.table import NotRecordable
from lazyhlo.frontend.torch.dispatch.modes import TAPE, Mode
from lazyhlo.frontend.torch.dispatch.overflow import refuse_as_cpu_does
from lazyhlo.frontend.torch.dispatch.recorder import Traced
from lazyhlo.frontend.torch.dispatch.signatures import CallSignature, Operator, with_sliding_views
from lazyhlo.frontend.torch.dispatch.traced_ops import TracedOp, trace_op
from lazyhlo.ir.caches import Cache
from lazyhlo.runtime.lazy.padding.padded_steps import PaddedStep

_MISSING: Any = object()
_MOST_SHARED = 512
# An op that meets slices at more offsets than this in a row is in a loop, such as one over minibatches. Its further
# offsets become parameters, so that they are not traced anew.
_MOST_CONSTANT_OFFSETS = 4


class _Slices:
    """Where one call has sliced its operands.

    An offset that changes along with sizes, as in generating text, stays a constant however many there are. Padding
    makes a parameter of it as it does of the sizes, and a second form of the op would be a second step to compile.
    """

    new_shapes = 0
    """How many calls on new shapes all operators have met."""

    def __init__(self) -> None:
        self.constant: set[tuple[int, ...]] = set()
        """The offsets since sizes last changed."""
        self.changes = 0

    def is_constant(self, offsets: tuple[int, ...]) -> bool:
        if offsets not in self.constant and len(self.constant) < _MOST_CONSTANT_OFFSETS:
            if self.changes != (changes := _Slices.new_shapes + PaddedStep.runs_at_other_sizes):
                self.constant, self.changes = set(), changes
            self.constant.add(offsets)
        return offsets in self.constant


class Variants:
    def __init__(self, operator: Operator) -> None:
        self.operator = operator
        self.known = Cache[TracedOp | None](_MOST_SHARED)
        self.slices = Cache[_Slices](_MOST_SHARED)

    def find(self, call: CallSignature, mode: Mode) -> TracedOp | None:
        traced = self._shared(call, mode)
        if traced is not None:
            refuse_as_cpu_does(self.operator, call, [layout.dtype for layout in traced.results if layout])
        return traced

    def _shared(self, call: CallSignature, mode: Mode) -> TracedOp | None:
        sliding, offsets = with_sliding_views(call)
        if not offsets or mode is not TAPE:
            return self._made(call, mode, is_new_shape=True)
        if (self.slices.get(sliding) or self.slices.put(sliding, _Slices())).is_constant(offsets):
            return self._made(call, mode)
        shared = self._made(sliding, mode)
        if shared is None:
            return None
        one, many = shared.function
        at_offsets = Traced(
            lambda *nodes: one(*nodes, *map(mode.scalar, offsets)),
            lambda nodes: many([*nodes, *map(mode.scalar, offsets)]),
        )
        return dataclasses.replace(shared, function=at_offsets)

    def _made(self, call: CallSignature, mode: Mode, is_new_shape: bool = False) -> TracedOp | None:
        key = call, mode, get_default_dtype()
        traced = self.known.entries.get(key, _MISSING)
        if traced is _MISSING:
            _Slices.new_shapes += is_new_shape
            try:
                traced = trace_op(self.operator, call, mode)
            except NotRecordable:
                traced = None
            self.known.put(key, traced)
        return traced
