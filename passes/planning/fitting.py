"""Holding plans to the compiler's figures: measure one, correct the aim by how far the model was off, plan again."""

import math
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import NamedTuple

from tqdm import tqdm
from xdsl.dialects.builtin import ModuleOp

from lazyhlo.ir import ops
from lazyhlo.ir.module import graph_of
from lazyhlo.ir.sizes import show_size
from lazyhlo.passes.analysis.cost import module_flops
from lazyhlo.passes.analysis.libraries import library_bytes
from lazyhlo.passes.analysis.liveness import MemoryModel, Timeline, analyse_liveness, resident_values
from lazyhlo.passes.framework.requests import Measurement, OutOfMemoryError, measure
from lazyhlo.passes.framework.target import target
from lazyhlo.passes.planning.ordering import frugal_order
from lazyhlo.passes.planning.planner import Form, Plan, Planner
from lazyhlo.passes.planning.report import BudgetError, PlanReport

_ATTEMPTS = 3
# Shares of the room for temporaries: what a plan leaves free at least and at most, for the holes in XLA's heap.
_LEAST_MARGIN, _MOST_MARGIN = 0.025, 0.12
# After a plan that leaves more than this share unused another is made, and compiled if it saves this share of the time.
_WORTH_ANOTHER_PLAN, _WORTH_COMPILING = 0.15, 0.05
# The same for a plan with pieces, which takes about two plain compilations.
_WORTH_COMPILING_PIECES = 0.25
# Stored values that take this many times the room cannot fit in any order.
_IMPOSSIBLE = 2
# A plan that leaves this share of the modelled peak may be no better than none.
_LITTLE_SAVED = 0.5
# The room is crowded if it holds the largest task fewer times than this.
_CROWDED = 2
_ALWAYS_STORED = (ops.DotGeneralOp, ops.DotOp, ops.MatmulOp, ops.ConvolutionOp, ops.SortOp)
# The share of the budget that libraries may take beside it. As much again is left for code, stacks and the allocator.
_LIBRARY_SHARE = 0.05


class Attempt(NamedTuple):
    plan: Plan
    aim: float
    module: ModuleOp
    measured: Measurement | None
    """None if the compiler refused the module as too large for the device."""
    peak: float
    """The least budget that it meets."""


def measure_if_possible(module: ModuleOp) -> Measurement | None:
    """None if the compiler refuses the module as too large for the device."""
    try:
        return measure(module)
    except OutOfMemoryError:
        return None


def unplanned_account(
    module: ModuleOp, budget: int, aliases: Mapping[int, int], measured: Measurement | None = None
) -> PlanReport:
    """The report of a module to which nothing has been done."""
    peak = measured.memory.peak_bytes if measured else analyse_liveness(module, aliases).peak_bytes
    flops = module_flops(module)
    return PlanReport(budget, peak, peak, flops, flops, is_estimated=not measured)


def least_budget(module: ModuleOp, measured: Measurement) -> int:
    """The compiler's peak, or more if what libraries take beside it would pass that by over a twentieth."""
    peak = measured.memory.peak_bytes
    return max(peak, math.ceil((peak + library_bytes(module)) / (1 + _LIBRARY_SHARE)))


def is_far_too_large(module: ModuleOp, budget: int) -> bool:
    """Whether no compilation is needed to know that `module` does not fit as it is.

    Only the values that XLA never fuses away count, in a frugal order, and they may use the buffers of the results.
    """
    model, graph = MemoryModel(module), graph_of(module)
    parameters = resident_values(graph, aliased=range(len(graph.returned)))
    tasks = model.timeline(graph.body).graph
    order = frugal_order(tasks, tasks.tasks, {})
    for task in order:
        task.scratch = 0
        for buffer in () if isinstance(task.ops[-1], _ALWAYS_STORED) else task.outputs:
            tasks.sizes[buffer] = 0
    return 0 < _IMPOSSIBLE * (budget - sum(map(model.facts.bytes_of, parameters))) < Timeline(tasks, order).peak


class Fitting:
    """The search for one budget. `unplanned` is the measurement of the module as it came, if there is one."""

    def __init__(self, planner: Planner, budget: int, unplanned: Measurement | None) -> None:
        self.planner, self.budget, self.unplanned = planner, budget, unplanned
        self.attempts: list[Attempt] = []

    def search(self) -> Attempt | None:
        """The cheapest attempt that fits."""
        planner = self.planner
        modelled = planner.plain.scheduler.fixed_bytes
        room = self.budget - (_fixed_bytes(self.unplanned) if self.unplanned else modelled)
        scale = room if room > 0 else self.budget
        # The holes add up to about one buffer.
        margin = min(planner.typical_buffer() + _LEAST_MARGIN * scale, _MOST_MARGIN * scale)
        aim: float | None = modelled + room - margin
        can_fit = room >= 0 or planner.target.flops_per_host_byte is not None
        while can_fit and aim is not None and len(self.attempts) < _ATTEMPTS:
            plan, best = self._plan(aim), self._best()
            saving = _WORTH_COMPILING_PIECES if plan.form.regions else _WORTH_COMPILING
            if best and plan.seconds > (1 - saving) * best.plan.seconds:
                break
            self._attempt(plan, aim)
            aim = self._next_aim()
        if not self._best():
            # The same plan whatever the budget, so that the peak which an error names can be asked for.
            self._attempt(self._plan(0), 0)
        return self._best()

    def failure(self, original: ModuleOp) -> BudgetError:
        """The error after a search that found nothing, with the lowest peak of `original` and the smallest plan."""
        last = self.attempts[-1]
        plan, smallest, peak, at_peak = last.plan, last.measured, last.peak, last.plan.at_peak()
        # A plan that saves nothing can take more than XLA's own order.
        is_futile = plan.peak_bytes > _LITTLE_SAVED * analyse_liveness(original, self.planner.aliases).peak_bytes
        unplanned = self.unplanned or (measure_if_possible(original) if is_futile else None)
        if unplanned and (as_it_came := least_budget(original, unplanned)) <= peak:
            smallest, peak, at_peak = unplanned, as_it_came, analyse_liveness(original).at_peak
        if smallest is None:
            hint = "; the device is too small for it"
            return BudgetError(self.budget, plan.peak_bytes, plan.fixed_bytes, at_peak, hint)
        memory = smallest.memory
        is_undonated = not memory.alias_bytes and memory.output_bytes > memory.peak_bytes / 10
        hint = "; results can reuse parameters that are donated" if is_undonated else ""
        hint += "; the peak allows for the operands that a library copies" if peak > memory.peak_bytes else ""
        return BudgetError(self.budget, int(peak), _fixed_bytes(smallest), at_peak, hint)

    def _progress(self, state: str) -> AbstractContextManager[object]:
        last = self.attempts[-1].measured if self.attempts else self.unplanned
        so_far = f"the last peak was {show_size(last.memory.peak_bytes)}, " if last else ""
        return progress(self.budget, so_far + state)

    def _plan(self, aim: float) -> Plan:
        with self._progress("planning"):
            plan = self.planner.plan(aim)
            if self.attempts:
                return plan
            # Later aims come from a measurement, which counts the libraries.
            lower = aim + _LIBRARY_SHARE * self.budget - library_bytes(plan.form.scheduler.module)
            return self.planner.plan(lower) if plan.fixed_bytes < lower < plan.peak_bytes <= aim else plan

    def _attempt(self, plan: Plan, aim: float) -> None:
        with self._progress(f"compiling plan {len(self.attempts) + 1}"):
            measured = measure_if_possible(module := plan.write())
        self.attempts.append(
            Attempt(plan, aim, module, measured, least_budget(module, measured) if measured else math.inf)
        )

    def _next_aim(self) -> float | None:
        """What to ask of the planner's model now, given how far the compiler's figure was from it."""
        plan, aim, _, measured, peak = self.attempts[-1]
        bound = plan.schedule.bound
        if len(self.attempts) > 1 and self._best():
            return None
        if measured is None:
            return plan.fixed_bytes + 0.7 * bound
        room, used = self.budget - _fixed_bytes(measured), peak - _fixed_bytes(measured)
        if used > room:
            if plan.peak_bytes > aim:
                return None
            # The model may be off by a factor or by a constant. Allow for the worse, and for more at each miss.
            allowed = min(bound * room / max(used, 1), max(bound - (used - room), bound / 2))
            return plan.fixed_bytes + allowed * (1 - 0.025 * len(self.attempts) ** 2)
        extra = plan.seconds / self.planner.plain.seconds - 1
        if used > (1 - _WORTH_ANOTHER_PLAN) * room or extra < 0.02:
            return None
        wanted = (1 - _LEAST_MARGIN) * room
        return plan.fixed_bytes + min(bound * wanted / max(used, 1), bound + wanted - used)

    def _best(self) -> Attempt | None:
        fitting = [attempt for attempt in self.attempts if attempt.peak <= self.budget]
        return min(fitting, key=lambda attempt: attempt.plan.seconds, default=None)


def form_for(module: ModuleOp, budget: int, aliases: Mapping[int, int]) -> Form | None:
    """The split form in which `module` should meet `budget`, if single ops crowd the room. Nothing is compiled."""
    planner = Planner(module, target(), aliases)
    fixed = planner.plain.scheduler.fixed_bytes
    if not 0 < budget - fixed < _CROWDED * (planner.plain.floor - fixed):
        return None
    with progress(budget, "planning"):
        plan = planner.plan(budget - _MOST_MARGIN * (budget - fixed))
    return plan.form if plan.form.regions and plan.peak_bytes <= budget else None


def progress(budget: int, state: str) -> AbstractContextManager[object]:
    """Show on a terminal, until the block ends, what takes the time."""
    return tqdm(desc=f"fitting {show_size(budget)}: {state}", bar_format="{desc}", disable=None, leave=False)


def _fixed_bytes(measured: Measurement) -> int:
    return measured.memory.peak_bytes - measured.memory.temp_bytes
