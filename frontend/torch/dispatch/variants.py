"""The traced ops of one operator. Calls that differ only in where they slice may share one."""

import dataclasses
from itertools import pairwise
from operator import sub
from typing import Any
from weakref import WeakValueDictionary

from torch import get_default_dtype

from lazyhlo.frontend.torch.aten.table import NotRecordable
from lazyhlo.frontend.torch.dispatch.modes import TAPE, Mode
from lazyhlo.frontend.torch.dispatch.overflow import refuse_as_cpu_does
from lazyhlo.frontend.torch.dispatch.recorder import Traced
from lazyhlo.frontend.torch.dispatch.signatures import CallSignature, Operator, with_sliding_views
from lazyhlo.frontend.torch.dispatch.traced_ops import TracedOp, trace_op
from lazyhlo.ir.caches import Cache
from lazyhlo.runtime.lazy.metrics import TOTALS
from lazyhlo.runtime.lazy.padding.padded_steps import PaddedStep

_MISSING: Any = object()
_MOST_SHARED = 512
# An op that meets slices at more evenly spaced offsets than this is in a loop, such as one over minibatches. Its
# further offsets become parameters, so that they are not traced anew.
_MOST_CONSTANT_OFFSETS = 4
# Uneven ones follow from data, as each sample's last token does. Up to this many are left to padded steps.
_MOST_UNEVEN_OFFSETS = 2048
Offsets = tuple[int, ...]


class _Slices:
    """Where one call has sliced its operands.

    An offset that changes along with sizes, as in generating text, stays a constant however many there are. Padding
    makes a parameter of it as it does of the sizes, and a second form of the op would be a second step to compile.
    Nor may chance decide which of a step's calls have which form, since each mix would be another step.
    """

    new_shapes = 0
    """How many calls on new shapes all operators have met."""

    def __init__(self) -> None:
        self.constant = WeakValueDictionary[Offsets, TracedOp]()
        """The ops with constant offsets that the kernel still holds."""
        self.slides = False
        self._recent: list[Offsets] = []
        """The offsets since sizes last changed."""
        self._changes = self._executions = self._padded_runs = 0

    @property
    def spans_steps(self) -> bool:
        """Whether a step has run since the first of the recent offsets."""
        return self._executions != TOTALS["executions"]

    def note(self, offsets: Offsets) -> None:
        """Say that the call has come with new offsets, and decide whether it `slides` from now on."""
        if self.slides:
            return
        if self._changes != (changes := _Slices.new_shapes + PaddedStep.runs_at_other_sizes) or not self._recent:
            self._recent, self._changes = [], changes
            self._executions, self._padded_runs = TOTALS["executions"], PaddedStep.runs
        self._recent.append(offsets)
        if len(self._recent) > _MOST_CONSTANT_OFFSETS:
            gaps = {tuple(map(sub, *pair)) for pair in pairwise(self._recent[-1 - _MOST_CONSTANT_OFFSETS :])}
            is_unpadded = TOTALS["executions"] - self._executions > PaddedStep.runs - self._padded_runs
            self.slides = len(gaps) == 1 or is_unpadded or len(self._recent) > _MOST_UNEVEN_OFFSETS


def _at_offsets(shared: TracedOp, offsets: Offsets, mode: Mode) -> Traced:
    one, many = shared.function
    return Traced(
        lambda *nodes: one(*nodes, *map(mode.scalar, offsets)),
        lambda nodes: many([*nodes, *map(mode.scalar, offsets)]),
    )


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
        key = sliding, get_default_dtype()
        if (slices := self.slices.get(key)) is None:
            slices = self.slices.put(key, _Slices())
            _Slices.new_shapes += 1
        if traced := slices.constant.get(offsets):
            return traced
        slices.note(offsets)
        if not slices.slides:
            traced = self._made(call, mode)
            return traced and slices.constant.setdefault(offsets, dataclasses.replace(traced))
        shared = self._made(sliding, mode)
        if shared is None:
            return None
        if slices.spans_steps:
            # The offsets differ from step to step, so an early one may come again at any place.
            for early, traced in slices.constant.items():
                traced.function = _at_offsets(shared, early, mode)
            slices.constant.clear()
        return dataclasses.replace(shared, function=_at_offsets(shared, offsets, mode))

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
