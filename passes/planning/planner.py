"""Choosing among the forms of a module the one that fits a budget at the least cost.

The forms are the module as it is, those whose loops stack fewer and fewer values, and, when none of these fits, those
that keep more and more of their state on the host.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from lazyhlo.ir.module import Module, copy_module
from lazyhlo.ir.signature import DEVICE
from lazyhlo.passes.analysis.liveness import LiveValue
from lazyhlo.passes.framework.target import TargetDescription
from lazyhlo.passes.planning.loops import shrink_stacks, stacking_loops
from lazyhlo.passes.planning.offloading import park_on_host, parkable_state
from lazyhlo.passes.planning.plan import Plan
from lazyhlo.passes.planning.preparation import expected_aliases, prepare
from lazyhlo.passes.planning.problem import Problem, Transfer, is_transfer
from lazyhlo.passes.planning.scheduling import Schedule, Scheduler
from lazyhlo.passes.planning.writing import write_module

_STACK_PRICES = (4, 24, 64, 160, 400, 1000, 1e6)
_PARKED_SHARES = (0.2, 0.4, 0.67, 1.0)


@dataclass
class Form:
    scheduler: Scheduler
    unstacked: Sequence[LiveValue] = ()
    parked: Sequence[int] = ()

    @property
    def problem(self) -> Problem:
        return self.scheduler.problem(self.scheduler.graph.body)


@dataclass
class Draft:
    """A form with its schedule. Its bytes are those of the planner's model."""

    form: Form
    schedule: Schedule

    @property
    def fixed_bytes(self) -> int:
        return self.form.scheduler.fixed_bytes

    @property
    def peak_bytes(self) -> int:
        return self.fixed_bytes + self.schedule.timeline.peak

    @property
    def has_transfers(self) -> bool:
        return any(is_transfer(task) for part in self.schedule.with_inner() for task in part.timeline.steps)

    def write(self) -> Module:
        plans = {part.problem.graph.block: (part.problem, part.stages) for part in self.schedule.with_inner()}
        return write_module(self.form.scheduler.module, plans)

    def recomputed(self) -> list[SSAValue]:
        return [value for part in self.schedule.with_inner() for value in part.repeated_values()]

    def at_peak(self) -> list[LiveValue]:
        scheduler = self.form.scheduler
        return scheduler.model.describe([*scheduler.resident, *scheduler.values_at_peak(self.schedule)])

    def report(self, unplanned: Plan, flops: int) -> Plan:
        scheduler, parts = self.form.scheduler, list(self.schedule.with_inner())
        moved = [
            (task, part.problem.graph.values[task.inputs[0]])
            for part in parts
            for task in part.timeline.steps
            if isinstance(task, Transfer)
        ]
        state, bytes_of = (
            [scheduler.graph.body.args[index] for index in self.form.parked],
            scheduler.model.program.bytes_of,
        )
        return replace(
            unplanned,
            peak_bytes=self.peak_bytes,
            flops=flops,
            stages=sum(len(part.stages) for part in parts),
            recomputed=sorted(
                [*scheduler.model.describe(self.recomputed()), *self.form.unstacked], key=lambda value: -value.bytes
            ),
            offloaded=scheduler.model.describe([value for task, value in moved if task.space != DEVICE]),
            host_state=scheduler.model.describe(state),
            transferred_bytes=sum(bytes_of(value) for _, value in moved) + 2 * sum(map(bytes_of, state)),
        )


class Planner:
    """Plans one module, whose types must have been inferred, for any number of budgets. It never changes the module."""

    def __init__(self, module: ModuleOp, target: TargetDescription, aliases: dict[int, int] | None = None) -> None:
        """`aliases` gives the result that will reuse each of some parameters, if that is known."""
        self.target = target
        self.aliases = expected_aliases(module) if aliases is None else aliases
        self.plain = Form(Scheduler(prepare(module, self.target), self.aliases, self.target))
        self._restacked: dict[float, Form] = {}

    def unplanned_cost(self) -> float:
        return self.plain.problem.total_cost

    def typical_buffer(self) -> int:
        """A third of all temporary bytes are in buffers of this size or more."""
        sizes = sorted(self.plain.problem.graph.sizes, reverse=True)
        third = sum(sizes) / 3
        return next((size for size, total in zip(sizes, accumulate(sizes), strict=True) if total >= third), 0)

    def draft(self, budget: float) -> Draft:
        """The cheapest that was found to fit, or else the one with the lowest peak."""
        best = self._best_of(self._forms_by_stacks(), budget)
        if best.peak_bytes > budget and self.target.flops_per_host_byte:
            best = self._best_of(self._forms_by_state(best.form), budget)
        return best

    def _best_of(self, forms: Iterator[Form], budget: float) -> Draft:
        """Each form costs more than the one before."""
        drafts: list[Draft] = []
        for form in forms:
            scheduler = form.scheduler
            if any(draft.peak_bytes <= budget and draft.schedule.cost <= form.problem.total_cost for draft in drafts):
                break
            drafts.append(Draft(form, scheduler.schedule(scheduler.graph.body, budget - scheduler.fixed_bytes)))
            if drafts[-1].peak_bytes <= budget and drafts[-1].schedule.cost <= 1.02 * form.problem.total_cost:
                break
        return min(drafts, key=lambda draft: (max(draft.peak_bytes, budget), draft.schedule.cost))

    def _forms_by_stacks(self) -> Iterator[Form]:
        yield self.plain
        previous, original = self.plain, self.plain.scheduler.module
        for price in _STACK_PRICES if stacking_loops(original) else ():
            if price not in self._restacked:
                module = copy_module(original)
                unstacked = shrink_stacks(module, price)
                is_new = len(unstacked) != len(previous.unstacked)
                self._restacked[price] = (
                    Form(Scheduler(module, self.aliases, self.target), unstacked) if is_new else previous
                )
            if self._restacked[price] is not previous:
                yield (previous := self._restacked[price])

    def _forms_by_state(self, form: Form) -> Iterator[Form]:
        yield form
        scheduler = form.scheduler
        problem, order = form.problem, form.problem.order
        state = parkable_state(scheduler.module, self.aliases, problem)
        totals = list(accumulate(scheduler.model.program.bytes_of(scheduler.graph.body.args[index]) for index in state))
        counts = {sum(total < share * totals[-1] for total in totals) + 1 for share in _PARKED_SHARES} if state else ()
        for count in sorted(counts):
            # Written in the planner's order, so that each transfer lands beside the update that needs it.
            module = write_module(scheduler.module, {scheduler.graph.body: (problem, [order])})
            park_on_host(module, {index: self.aliases[index] for index in state[:count]})
            yield Form(Scheduler(module, self.aliases, self.target), form.unstacked, state[:count])
