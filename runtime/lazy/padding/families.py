"""Finding the executable for a step that differs from earlier ones only in its sizes."""

import contextlib
from typing import Any

import numpy as np

from lazyhlo.ir.caches import Cache
from lazyhlo.runtime.lazy.configuration import DEFAULTS, Settings
from lazyhlo.runtime.lazy.nodes import MESHES_SEEN
from lazyhlo.runtime.lazy.padding.buckets import Policy, Workload
from lazyhlo.runtime.lazy.padding.growth import SHORTEST_PROMPT, dimensions_of_length, input_types
from lazyhlo.runtime.lazy.padding.padded_steps import PaddedStep, Sample, StaysExact
from lazyhlo.runtime.lazy.padding.requests import Request
from lazyhlo.runtime.lazy.padding.series import Series
from lazyhlo.runtime.lazy.padding.variables import Vector
from lazyhlo.runtime.lazy.structure import Structure

_MOST_SERIES = 32
_NO_ROOM = "its bucket takes more memory than can be had"


class _Family:
    """Steps with the same outline. Those that differ in a number which cannot be padded are in different series."""

    def __init__(self, count: int) -> None:
        self.is_exact = np.zeros(count, bool)
        self.series = Cache[Series](_MOST_SERIES)
        self.reason = ""

    def series_of(self, numbers: Vector) -> Series:
        key = numbers[self.is_exact].tobytes()
        return self.series.get(key) or self.series.put(key, Series(numbers))

    def step_for(self, request: Request) -> PaddedStep | None:
        series = self.series_of(request.numbers)
        choice = series.choice_for(request)
        if isinstance(choice, PaddedStep):
            return choice
        request.policy = choice
        if choice is None:
            request.why_exact = _NO_ROOM if series.is_cramped else None
        return None

    def compile_for(self, request: Request, policy: Policy) -> PaddedStep | None:
        series = self.series_of(request.numbers)
        try:
            step = series.compile_for(request, policy)
        except StaysExact as refusal:
            request.why_exact = self.reason = refusal.reason or self.reason
            if not refusal.variables:
                if not len(series.variables):
                    _SEEN_ONCE.put(series, request.sample(set()))
                return None
            self.is_exact |= np.isin(series.variables.labels, refusal.variables)
            self.series.cache_clear()
            for earlier in series.variables.samples[:-1]:
                self.series.put(earlier[self.is_exact].tobytes(), Series(earlier))
            return self.compile_for(request, Workload.first_bounds)
        _pad_earlier_steps(step)
        if step.has_room(request.nodes):
            return step
        request.why_exact = _NO_ROOM
        return None


_FAMILIES = Cache[_Family](DEFAULTS.cache_size)
_SEEN_ONCE = Cache[Sample](12)


def known_bucket(request: Request) -> PaddedStep | None:
    """A step that is compiled already and holds the request, loaded with its sizes. Failing that, set its `policy`."""
    if obstacle := _obstacle(request.structure, request.settings):
        request.policy, request.why_exact = None, obstacle
        return None
    family = _FAMILIES.get(request.family)
    return family.step_for(request) if family else None


def new_bucket(request: Request) -> PaddedStep | None:
    """Compile and load a step for a request that has no known bucket, or give None if it is to run exactly."""
    if request.policy is None:
        return None
    _FAMILIES.limit = request.settings.cache_size
    family = _FAMILIES.get(request.family) or _FAMILIES.put(request.family, _Family(len(request.numbers)))
    return family.compile_for(request, request.policy)


def _obstacle(structure: Structure, settings: Settings) -> str:
    if not settings.pad_shapes:
        return "pad_shapes is off"
    if settings.target_in_force.is_compile_only:
        return "its target is compile-only"
    if settings.has_outside_pass:
        return "an outside pass could take padding for elements"
    if MESHES_SEEN and not all(each.is_fully_addressable for origin in structure.origins if (each := origin.sharding)):
        return "it runs in several processes"
    return ""


def _pad_earlier_steps(step: PaddedStep) -> None:
    """Compile buckets for the steps that began a growing tensor, as a prompt begins a cache of keys.

    They have run at one size only, but the next prompt will have another, and its first token should not wait.
    """
    # A decoder that starts from a token or two had no prompt.
    starts = [start for start in step.workload.grown_from() if start >= SHORTEST_PROMPT]
    lengths = {start - behind for start in starts for behind in (-1, 0, 1)}
    origins: Any = step.structure.origins
    # Those of the weights, which may have such a length by chance.
    fixed = {room for index, room in step.rooms if room is origins[index].type}
    for series, sample in list(_SEEN_ONCE.entries.items()) if lengths else ():
        seeds = dimensions_of_length(input_types(sample.structure, sample.boundary), lengths, fixed)
        if seeds and series.has_run_once and sample.settings is step.settings:
            with contextlib.suppress(StaysExact):
                series.compile(sample, seeds, Workload.first_bounds)
    if lengths:
        _SEEN_ONCE.cache_clear()
