"""Choosing among the forms of a module the one that fits a budget at the least cost.

A form is the module after some rewrites, each of which is a pass. The forms are the module as it is, those whose loops
stack fewer and fewer values, those that run smaller and smaller values in pieces, and, when none of these fits, those
that keep more and more of their state on the host.
Another kind of rewrite needs only another sequence of forms in `Planner.plan`.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from lazyhlo.ir.module import Module, copy_module
from lazyhlo.ir.signature import DEVICE
from lazyhlo.passes.alias_buffers import expected_aliases
from lazyhlo.passes.analysis.liveness import LiveValue
from lazyhlo.passes.framework.statistics import counting_into
from lazyhlo.passes.framework.target import TargetDescription, targeting
from lazyhlo.passes.offload_state import OffloadState, offloadable_state
from lazyhlo.passes.planning.problem import Problem, Transfer
from lazyhlo.passes.planning.report import PlanReport, SplitRegion
from lazyhlo.passes.planning.scheduling import Schedule, Scheduler
from lazyhlo.passes.planning.writing import write_module
from lazyhlo.passes.shrink_stacks import ShrinkStacks, shrink_stacks, stacking_loops
from lazyhlo.passes.split_ops import SplitOps

_STACK_PRICES = (4.0, 24.0, 64.0, 160.0, 400.0, 1000.0, 1e6)
_OFFLOADED_SHARES = (0.2, 0.4, 0.67, 1.0)
# No smaller value is split: its pieces would take longer to start than to compute.
_LEAST_SPLIT = 2**16
# Splitting is tried beside a plan that fits, if that plan is slower than its form by more than this factor.
_SLOW = 1.2
# It is then tried only on values of this share of the room, since a search among all the others takes long.
_LEAST_SHARE = 1 / 8
# A task holds about three values, and should leave nearly half of the room to those that wait for later ones.
_VALUES_IN_THE_ROOM = 5
# Smaller pieces are tried as long as they bring the peak down to this share.
_PROGRESS = 0.9
# A form whose largest task leaves less than this share of the room would have to recompute nearly everything.
_LEAST_SLACK = 0.15


@dataclass(eq=False)
class Form:
    """One version of the module, which computes the same as the others."""

    scheduler: Scheduler
    rewrites: Sequence[ModulePass] = ()
    """The passes that make its module from the planner's."""
    unstacked: Sequence[LiveValue] = ()
    """The values that loops now recompute."""
    host_state: Sequence[int] = ()
    regions: Sequence[SplitRegion] = ()

    @cached_property
    def floor(self) -> int:
        """No plan of it has a lower peak."""
        return self.scheduler.fixed_bytes + self.scheduler.floor(self.scheduler.graph.body)

    @cached_property
    def seconds(self) -> float:
        """No plan of it is faster."""
        return self.scheduler.seconds(self.scheduler.graph.body)

    def plan(self, budget: float) -> "Plan":
        scheduler = self.scheduler
        schedule = scheduler.schedule(scheduler.graph.body, budget - scheduler.fixed_bytes)
        return Plan(self, schedule, scheduler.seconds(scheduler.graph.body, schedule))

    @property
    def problem(self) -> Problem:
        return self.scheduler.problem(self.scheduler.graph.body)


@dataclass
class Plan:
    """A form with its schedule. Its bytes are those of the planner's model."""

    form: Form
    schedule: Schedule
    seconds: float

    @property
    def fixed_bytes(self) -> int:
        return self.form.scheduler.fixed_bytes

    @property
    def peak_bytes(self) -> int:
        return self.fixed_bytes + self.schedule.timeline.peak

    @property
    def stage_count(self) -> int:
        return sum(len(part.stages) for part in self.schedule.with_inner())

    def write(self) -> Module:
        stages = {part.problem.graph.block: (part.problem, part.stages) for part in self.schedule.with_inner()}
        return write_module(self.form.scheduler.module, stages)

    def recomputed(self) -> list[SSAValue]:
        return [value for part in self.schedule.with_inner() for value in part.repeated_values()]

    def at_peak(self) -> list[LiveValue]:
        scheduler = self.form.scheduler
        return scheduler.model.describe([*scheduler.resident, *scheduler.values_at_peak(self.schedule)])

    def describe(self, unplanned: PlanReport) -> PlanReport:
        """The report of the unplanned module, with the stages and the values that this plan recomputes and moves."""
        scheduler, parts = self.form.scheduler, list(self.schedule.with_inner())
        moved = [
            (task, part.problem.graph.values[task.inputs[0]])
            for part in parts
            for task in part.timeline.steps
            if isinstance(task, Transfer)
        ]
        state = [scheduler.graph.body.args[index] for index in self.form.host_state]
        bytes_of = scheduler.model.facts.bytes_of
        return replace(
            unplanned,
            stages=self.stage_count,
            recomputed=sorted(
                [*scheduler.model.describe(self.recomputed()), *self.form.unstacked, *unplanned.recomputed],
                key=lambda value: -value.bytes,
            ),
            offloaded=scheduler.model.describe([value for task, value in moved if task.space != DEVICE]),
            split=sorted([*unplanned.split, *self.form.regions], key=lambda region: -region.bytes),
            host_state=scheduler.model.describe(state),
            transferred_bytes=sum(bytes_of(value) for _, value in moved) + 2 * sum(map(bytes_of, state)),
        )


class Planner:
    """Plans one flat, typed module for any number of budgets. It never changes the module."""

    def __init__(self, module: ModuleOp, target: TargetDescription, aliases: Mapping[int, int]) -> None:
        """`aliases` gives the result that will reuse each of some parameters."""
        self.target, self.aliases = target, aliases
        self.plain = Form(Scheduler(module, aliases, target))
        self._restacked: dict[float, Form] = {}
        self._split: dict[tuple[Form, SplitOps], Form] = {}

    def typical_buffer(self) -> int:
        """The size such that a third of all temporary bytes are in buffers at least as large."""
        sizes = sorted(self.plain.problem.graph.sizes, reverse=True)
        third = sum(sizes) / 3
        return next((size for size, total in zip(sizes, accumulate(sizes), strict=True) if total >= third), 0)

    def plan(self, budget: float) -> Plan:
        """The cheapest plan that was found to fit, or else the one with the lowest peak."""
        best = self._best_on_the_device(budget)
        if best.peak_bytes > budget and self.target.flops_per_host_byte:
            best = self._best_of(self._forms_by_state(best.form), budget)
        return best

    def _best_on_the_device(self, budget: float) -> Plan:
        def rank(plan: Plan) -> tuple[float, float]:
            return max(plan.peak_bytes, budget), plan.seconds

        def is_good(plan: Plan) -> bool:
            return plan.peak_bytes <= budget and plan.seconds <= _SLOW * plan.form.seconds

        plans, whole = [], self.plain
        if self.plain.floor <= budget or stacking_loops(self.plain.scheduler.module):
            plans.append(self._best_of(self._forms_by_stacks(), budget))
            whole = plans[0].form
            if is_good(plans[0]):
                return plans[0]
        misses = 0
        fits = bool(plans) and plans[0].peak_bytes <= budget
        least = _LEAST_SHARE * (budget - whole.scheduler.fixed_bytes) if fits else 0
        for form in self._forms_by_splits(whole, budget, max(least, _LEAST_SPLIT)):
            best = min(plans, key=rank, default=None)
            if best and best.peak_bytes <= budget and best.seconds <= form.seconds:
                break
            if best and form.floor > max(budget, _PROGRESS * best.peak_bytes):
                continue
            plans.append(plan := form.plan(budget))
            misses += bool(best and (best.peak_bytes <= budget or plan.peak_bytes > _PROGRESS * best.peak_bytes))
            if is_good(plan) or misses == 2:
                break
        best, room = min(plans, key=rank, default=None), int(budget - whole.scheduler.fixed_bytes)
        if best and best.peak_bytes <= budget and best.form.seconds > _SLOW * whole.seconds:
            # The loops repeat much work. Fewer are needed if values of middle size, such as a gradient, stay whole.
            form = self._split_form(whole, SplitOps(room // 2 + 1, room=room + 1))
            if form.floor <= budget and form.seconds < _PROGRESS * best.form.seconds:
                plans.append(form.plan(budget))
        if all(plan.form is not whole and plan.peak_bytes > max(budget, whole.floor) for plan in plans):
            plans.append(whole.plan(budget))
        return min(plans or [whole.plan(budget)], key=rank)

    def _forms_by_splits(self, whole: Form, budget: float, least: float) -> Iterator[Form]:
        """The forms of `whole` that may fit, with smaller and smaller pieces. Failing those, the nearest two."""
        fixed, heaviest = whole.scheduler.fixed_bytes, whole.scheduler.heaviest()
        room = max(int(budget - fixed), 0)
        too_large, lowest, stalls = list[Form](), whole.floor, 0
        for split in _splits(room, heaviest, least):
            form = self._split_form(whole, split)
            if form.regions and form.floor <= budget - _LEAST_SLACK * room:
                too_large, stalls = [], 0
                yield form
            elif form.regions and form.floor - fixed < _PROGRESS * (lowest - fixed):
                too_large, lowest, stalls = [*too_large, form], form.floor, 0
            elif form.regions:
                stalls += 2 if form.floor > lowest and too_large else 1
            if stalls >= 2:
                break
        yield from too_large[:-3:-1]

    def _split_form(self, whole: Form, split: SplitOps) -> Form:
        if (whole, split) not in self._split:
            module = copy_module(whole.scheduler.module)
            with counting_into(Counter()), targeting(self.target):
                regions = split.split(module, may_sink=True)
            scheduler = Scheduler(module, self.aliases, self.target) if regions else whole.scheduler
            self._split[whole, split] = Form(scheduler, [*whole.rewrites, split], whole.unstacked, regions=regions)
        return self._split[whole, split]

    def _best_of(self, forms: Iterator[Form], budget: float) -> Plan:
        """The best plan of any of `forms`, each of which must cost more than the one before."""
        plans: list[Plan] = []
        for form in forms:
            if any(plan.peak_bytes <= budget and plan.schedule.cost <= form.problem.total_cost for plan in plans):
                break
            plans.append(form.plan(budget))
            if plans[-1].peak_bytes <= budget and plans[-1].schedule.cost <= 1.02 * form.problem.total_cost:
                break
        return min(plans, key=lambda plan: (max(plan.peak_bytes, budget), plan.schedule.cost))

    def _forms_by_stacks(self) -> Iterator[Form]:
        yield self.plain
        previous, original = self.plain, self.plain.scheduler.module
        for price in _STACK_PRICES if stacking_loops(original) else ():
            if price not in self._restacked:
                module = copy_module(original)
                unstacked = shrink_stacks(module, price)
                self._restacked[price] = previous
                if len(unstacked) != len(previous.unstacked):
                    scheduler = Scheduler(module, self.aliases, self.target)
                    self._restacked[price] = Form(scheduler, [ShrinkStacks(price)], unstacked)
            if self._restacked[price] is not previous:
                yield (previous := self._restacked[price])

    def _forms_by_state(self, form: Form) -> Iterator[Form]:
        yield form
        scheduler = form.scheduler
        paired = expected_aliases(scheduler.module)
        state = [index for index in offloadable_state(scheduler) if paired.get(index) == self.aliases[index]]
        totals = list(accumulate(scheduler.model.facts.bytes_of(scheduler.graph.body.args[index]) for index in state))
        shares = _OFFLOADED_SHARES if state else ()
        counts = {sum(total < share * totals[-1] for total in totals) + 1 for share in shares}
        for count in sorted(counts):
            module, offload = copy_module(scheduler.module), OffloadState(tuple(state[:count]))
            with counting_into(Counter()), targeting(self.target):
                offload.apply_typed(module)
            offloaded = Scheduler(module, self.aliases, self.target)
            yield Form(offloaded, [*form.rewrites, offload], form.unstacked, state[:count], form.regions)


def _splits(room: int, heaviest: int, least: float) -> Iterator[SplitOps]:
    """The ways to split a form whose largest buffer is `heaviest`, each for less memory than the one before."""
    above = min(room // _VALUES_IN_THE_ROOM, heaviest - 1) if room else heaviest // 4
    while above >= least:
        yield SplitOps(above, room=room or None)
        above, room = above // (2 if room else 4), room // 2
