"""Holding plans to the compiler's figures: measure one, correct the aim by how far the model was off, plan again."""

import math
from contextlib import AbstractContextManager
from typing import NamedTuple

from tqdm import tqdm
from xdsl.dialects.builtin import ModuleOp

from lazyhlo.ir.sizes import show_size
from lazyhlo.passes.analysis.libraries import library_bytes
from lazyhlo.passes.analysis.liveness import analyse_liveness
from lazyhlo.passes.framework.requests import Measurement, OutOfMemoryError, measure
from lazyhlo.passes.planning.planner import Plan, Planner
from lazyhlo.passes.planning.report import BudgetError

# With the unplanned program and the planning itself, these take about five plain compilations.
_ATTEMPTS = 3
# Shares of the room for temporaries: what a plan leaves free at least and at most, for the holes in XLA's heap.
_LEAST_MARGIN, _MOST_MARGIN = 0.025, 0.12
# A plan that leaves more than this share unused is worth a second, cheaper one.
_WORTH_ANOTHER_PLAN = 0.15
# As a multiple of the budget.
_MOST_REAL_MEMORY = 1.1
# A process's resident memory moves by this much from one run to the next.
_NEGLIGIBLE_BYTES = 2**22


class Attempt(NamedTuple):
    plan: Plan
    aim: float
    module: ModuleOp
    measured: Measurement | None
    """None if the compiler refused the module as too large for the device."""
    peak: float
    """The least budget that it meets."""


def least_budget(module: ModuleOp, measured: Measurement) -> int:
    """The compiler's peak, or more if what libraries take beside it would pass that by over a tenth."""
    peak, outside = measured.memory.peak_bytes, library_bytes(module)
    return peak if outside < _NEGLIGIBLE_BYTES else max(peak, math.ceil((peak + outside) / _MOST_REAL_MEMORY))


class Fitting:
    """The search for one budget. `unplanned` is like an attempt's `measured`, for the module as it came."""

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
            self._attempt(aim)
            aim = self._next_aim()
        if not self._best():
            # The same plan whatever the budget, so that the peak which an error names can be asked for.
            self._attempt(0)
        return self._best()

    def failure(self, original: ModuleOp) -> BudgetError:
        """The error after a search that found nothing, with the lowest peak of `original` and the smallest plan."""
        last = self.attempts[-1]
        plan, smallest, peak, at_peak = last.plan, last.measured, last.peak, last.plan.at_peak()
        if self.unplanned and (as_it_came := least_budget(original, self.unplanned)) <= peak:
            smallest, peak, at_peak = self.unplanned, as_it_came, analyse_liveness(original).at_peak
        if smallest is None:
            hint = "; the device is too small for it"
            return BudgetError(self.budget, plan.peak_bytes, plan.fixed_bytes, at_peak, hint)
        memory = smallest.memory
        is_undonated = not memory.alias_bytes and memory.output_bytes > memory.peak_bytes / 10
        hint = "; results can reuse parameters that are donated" if is_undonated else ""
        hint += "; the peak allows for the operands that a library copies" if peak > memory.peak_bytes else ""
        return BudgetError(self.budget, int(peak), _fixed_bytes(smallest), at_peak, hint)

    def _attempt(self, aim: float) -> None:
        peak = self.attempts[-1].measured if self.attempts else self.unplanned
        so_far = f"the last peak was {show_size(peak.memory.peak_bytes)}, " if peak else ""
        with progress(self.budget, f"{so_far}planning"):
            plan = self.planner.plan(aim)
            module = plan.write()
        try:
            with progress(self.budget, f"{so_far}compiling plan {len(self.attempts) + 1}"):
                measured = measure(module)
        except OutOfMemoryError:
            measured = None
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


def progress(budget: int, state: str) -> AbstractContextManager[object]:
    """Show on a terminal, until the block ends, what takes the time."""
    return tqdm(desc=f"fitting {show_size(budget)}: {state}", bar_format="{desc}", disable=None, leave=False)


def _fixed_bytes(measured: Measurement) -> int:
    return measured.memory.peak_bytes - measured.memory.temp_bytes
