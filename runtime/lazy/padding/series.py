"""Steps that share executables: which one a step runs on, and when another is compiled."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from weakref import ref

from lazyhlo.ir.caches import Cache
from lazyhlo.ir.errors import Error
from lazyhlo.runtime.lazy.configuration import DEFAULTS
from lazyhlo.runtime.lazy.padding.buckets import HOST_BYTES_PER_SECOND, Bounds, Policy, Workload
from lazyhlo.runtime.lazy.padding.growth import growing_dimensions
from lazyhlo.runtime.lazy.padding.padded_steps import PaddedStep, Sample, Seeds, SplitPadding, StaysExact
from lazyhlo.runtime.lazy.padding.requests import Request
from lazyhlo.runtime.lazy.padding.variables import Variables, Vector
from lazyhlo.runtime.lazy.structure import Structure

_KEPT = Cache[PaddedStep](DEFAULTS.cache_size)
# A program that repeats each of this many sizes or fewer has fixed shapes, and is not padded.
_FEW_SIZES = 3
# One that goes round no more than this many, as if it were padded by hand, gets them when padding has cost as much.
_SEVERAL_SIZES = 8


@dataclass
class _Tighter:
    """The policy for a bucket that has saved its price.

    It keeps the variables of the step that it relieves. The series may have more by now, and padding those as well
    could give a dearer step, which would never run and so be asked for again and again.
    """

    variables: Variables
    bounds: Bounds

    def __call__(self, work: Workload, values: Sequence[int]) -> Bounds:
        return self.bounds


class Series:
    def __init__(self, numbers: Vector) -> None:
        self.variables = Variables.of(numbers)
        self._latest = numbers
        """Those of the last step that found a bucket."""
        self._steps: list[ref[PaddedStep]] = []
        self._exact = deque[tuple[Structure, int, int]](maxlen=_FEW_SIZES)
        """Those of its steps that were compiled exactly, each with the counts of its runs and of barriers then."""
        self._varying_scalars: set[int] = set()
        self._waste = Cache[float](_SEVERAL_SIZES)
        self.is_cramped = False
        """Whether a bucket has been too large for the budget or the memory."""
        self._failed_bytes = math.inf

    @property
    def steps(self) -> list[PaddedStep]:
        return [step for entry in self._steps if (step := entry())]

    @property
    def has_run_once(self) -> bool:
        return not self._steps and self._runs() == [1]

    def _runs(self) -> list[int]:
        return [structure.runs - before for structure, before, _ in self._exact]

    def choice_for(self, request: Request) -> PaddedStep | Policy | None:
        """A step that is ready to run the request, or how to choose a new one's bounds, or None for an exact one."""
        usable = [step for step in self.steps if step.gives(request.boundary)]
        fitting = [(step, values) for step in usable if (values := step.values_for(request.numbers)) is not None]
        if not fitting:
            return Workload.first_bounds
        step, values = min(fitting, key=lambda pair: pair[0].seconds)
        if not step.load_scalars(request.nodes):
            self._varying_scalars.update(index for vector in step.vectors for index in vector.varying(request.nodes))
            self._steps.remove(ref(step))
            return self.choice_for(request)
        # Waste is put up with until it would have paid for the compilation that ends it.
        work, sizes = step.workload, tuple(values)
        waste = step.seconds - work.seconds(values)
        overhead = work.unnoticed_seconds + step.copied_bytes(request.nodes) / HOST_BYTES_PER_SECOND
        if self._waste.put(sizes, (self._waste.get(sizes) or 0) + waste + overhead) > step.compile_seconds:
            return None
        if waste > work.unnoticed_seconds and (tighter := self._tighter_policy(step, values)):
            return tighter
        if not step.has_room(request.nodes):
            self.is_cramped = True
            return None if work.least_bounds(values) == step.bounds else Workload.least_bounds
        step.load_sizes(values, request.nodes, request.boundary)
        self._latest = request.numbers
        _KEPT.get(step)
        return step

    def _tighter_policy(self, step: PaddedStep, values: Sequence[int]) -> Policy | None:
        """Count what each bucket would have saved this run, and give the first that has saved its price."""
        # Each executable also takes memory and stops the program, so the more there are, the more the next must save.
        price = step.compile_seconds * max(len(self._steps) / 2, 1)
        for bounds in step.workload.buckets_that_hold(values):
            step.waste[bounds] += max(step.seconds - step.workload.seconds(bounds), 0)
            if step.waste[bounds] > price:
                step.waste.clear()
                return _Tighter(step.variables, bounds)
        return None

    def compile_for(self, request: Request, policy: Policy) -> PaddedStep:
        """A step for a new bucket, ready to run the request. Raise `StaysExact` if there should be none."""
        if self._steps and not len(self.variables):
            # Its variables were guessed. Those that have since changed must not be forgotten.
            self.variables = self.variables.including(self._latest)
        self.variables = self.variables.including(request.numbers)
        growing = growing_dimensions(request.structure, request.boundary)
        seeds = [*request.padded_dimensions, *request.own_rows, *growing]
        if not (seeds or (request.piece and request.piece.sizes) or self._is_changing()):
            self._exact.append((request.structure, request.structure.runs, Request.barriers))
            raise StaysExact("")
        sample = request.sample(self._varying_scalars)
        variables = policy.variables.at(request.numbers) if isinstance(policy, _Tighter) else self.variables
        step = self.compile(sample, variables if len(variables) else seeds, policy)
        step.load_scalars(request.nodes)
        step.load_sizes([history[-1] for history in step.workload.histories], request.nodes, request.boundary)
        return step

    def _is_changing(self) -> bool:
        """Whether to pad. Sizes that each came again, as those for training and for evaluation do, count as fixed."""
        are_fixed = len(self._exact) < _FEW_SIZES and min(self._runs(), default=0) > 1
        # Reads within one step, as of an encoder's mask and then of the same mask in the decoder, say nothing.
        are_fixed = are_fixed and Request.barriers != self._exact[-1][2] + 1
        return bool(len(self.variables) and (self._steps or not are_fixed))

    def compile(self, sample: Sample, variables: Variables | Seeds, policy: Policy) -> PaddedStep:
        input_bytes = sum(sample.structure.origins[index].type.nbytes for index in sample.boundary.buffers)  # type: ignore[attr-defined]
        if input_bytes >= self._failed_bytes:
            raise StaysExact("")
        try:
            step = PaddedStep(sample, variables, Workload.least_bounds if self.is_cramped else policy)
        except StaysExact:
            # A refusal names variables by their numbers, which mean something only if they are the series' own.
            if variables is self.variables:
                raise
            raise StaysExact("") from None
        except Error as error:
            # A budget may be met by a smaller bucket, or at the exact size only. Any other error comes again there.
            if not (self.is_cramped or sample.settings.memory_budget is None or isinstance(error, SplitPadding)):
                self.is_cramped = True
                return self.compile(sample, variables, policy)
            self._failed_bytes = 0 if isinstance(error, SplitPadding) else input_bytes
            raise StaysExact(f"its bucket does not compile: {error.message}") from None
        self._steps = list(map(ref, [*self.steps, step]))
        _KEPT.limit = sample.settings.cache_size
        return _KEPT.put(step, step)
